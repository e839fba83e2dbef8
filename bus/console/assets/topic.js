import { get } from "./api.js";
import { Traffic } from "./figures.js";
import { to } from "./format.js";
import { Graph } from "./graph.js";
import { html } from "./html.js";
import { conditions } from "./labels.js";
import { Badge, Empty, Links, ModuleLink, TopicLink } from "./parts.js";
import { allTopics, aroundTopic, subscribersOf, traffic } from "./wiring.js";

export const topic = { title: "Topic", tab: "", load: (query, signal) => get("topics", {}, signal), View: Topic };

function Topic({ status, query, data, memory }) {
  const topic = data.topics.find((t) => t.name === query.name) ?? data.topics.find((t) => t.formerNames.includes(query.name));
  if (!topic) return html`<${Empty} title="No module declares the topic “${query.name ?? ""}”">Search for part of its name, or for its events.<//>`;
  const { name, formerNames, upgrades } = topic;
  const newer = data.topics.filter((t) => t.upgrades === name).map((t) => t.name);
  return html`
    <section class="card" id="topic">
      <div class="heading">
        <h2 class="title"><span class="muted">Topic</span> ${name}</h2>
        <a class="end" href=${to("events", { q: name })}>Its events</a>
      </div>
      <dl class="padded">
        <dt>Payload</dt><dd><code>${topic.payload}</code></dd>
        <dt>Key</dt><dd>${topic.keyed ? "Each event has one" : "None"}</dd>
        ${formerNames.length > 0 && html`<dt>Formerly</dt><dd>${formerNames.join(", ")}</dd>`}
        ${upgrades && html`<dt>Upgrades</dt><dd><${TopicLink} name=${upgrades} /></dd>`}
        ${newer.length > 0 && html`<dt>Upgraded to</dt><dd><${Links} Link=${TopicLink} names=${newer} /></dd>`}
      </dl>
    </section>
    <${Graph} title="Its neighbours" wiring=${aroundTopic(topic)} status=${status} memory=${memory} />
    <div class="columns">
      <${Fields} fields=${topic.fields} />
      <div>
        <${Modules} id="publishers" title="Published by" names=${topic.publishers} status=${status} topic=${name} />
        <${Modules} id="subscribers" title="Subscribed to by" names=${[...new Set([...topic.subscribers, ...subscribersOf(allTopics, status.clients)])]} status=${status} />
      </div>
    </div>`;
}

const Fields = ({ fields }) => html`
  <section class="card" id="fields">
    <h2 class="heading">The payload's fields</h2>
    <ul class="rows">
      ${fields.map(({ name, type }) => html`<li class="label"><code>${name}</code><code class="muted end">${type}</code></li>`)}
      ${fields.length === 0 && html`<li class="muted">None are known: the payload is no struct, or has its own encoding.</li>`}
    </ul>
  </section>`;

// Given a topic, each module shows what it has published on it.
const Modules = ({ id, title, names, status, topic }) => html`
  <section class="card" id=${id}>
    <h2 class="heading">${title}${names.length === 0 && " no module"}</h2>
    <ul class="rows">${status.clients.filter((c) => names.includes(c.name)).map((client) => html`
      <li class="label" key=${client.name}>
        <${ModuleLink} name=${client.name} />
        ${conditions(client).map((condition) => html`<${Badge} ...${condition} />`)}
        ${topic ? html`<${Traffic} carried=${traffic(status, topic, client.name)} />` : client.subscribes.includes(allTopics) && html`<span class="muted end">all topics</span>`}
      </li>`)}
    </ul>
  </section>`;
