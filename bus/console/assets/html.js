import { h } from "../third_party/preact.module.js";
import htm from "../third_party/htm.module.js";

// Values put into this template become text or attributes, and never markup.
export const html = htm.bind(h);
