import { Problems, problemsOf } from "./attention.js";
import { Pause } from "./buttons.js";
import { Traffic, figure, figures, figuresNote } from "./figures.js";
import { Graph } from "./graph.js";
import { html } from "./html.js";
import { conditions } from "./labels.js";
import { Badge, Empty, Links, ModuleLink, TopicLink } from "./parts.js";
import { allTopics, aroundModule, publishersOf, subscribed, subscribersOf, traffic } from "./wiring.js";

export const module = { title: "Module", tab: "", View: Module };

function Module({ status, query, memory, remember, change }) {
  const { clients } = status;
  const client = clients.find((c) => c.name === query.name);
  if (!client) return html`<${Empty} title="No module is named “${query.name ?? ""}”">Search for part of its name, or find it on the overview.<//>`;
  const health = conditions(client);
  return html`
    <section class="card" id="module">
      <div class="heading">
        <h2 class="title"><span class="muted">Module</span> ${client.name}</h2>
        ${change && html`<${Pause} client=${client} change=${change} />`}
        <span class="conditions">${health.map((condition) => html`<${Badge} ...${condition} />`)}</span>
      </div>
      <dl class="figures">${figures.map((kind) => {
        const { isBlank, shown } = figure(kind, client);
        return html`<div><dt>${kind.name}</dt><dd class=${isBlank ? "muted" : ""}>${shown}</dd></div>`;
      })}</dl>
      <${Problems} problems=${problemsOf([client])} memory=${memory} remember=${remember} />
      <p class="caption">${health.find((condition) => condition.tone === "plain")?.explanation ?? figuresNote}</p>
    </section>
    <${Graph} title="Its neighbours" wiring=${aroundModule(client, clients)} status=${status} memory=${memory} />
    <div class="columns">
      <${Subscriptions} client=${client} clients=${clients} />
      <${Publications} client=${client} status=${status} />
    </div>`;
}

const Subscriptions = ({ client, clients }) => html`
  <section class="card" id="subscribes">
    <h2 class="heading">Subscribes to${client.subscribes.length === 0 && " nothing"}</h2>
    <ul class="rows">
      ${client.subscribes.includes(allTopics) && html`<li>All topics</li>`}
      ${subscribed(client).map((topic) => html`
        <li class="label">
          <${TopicLink} name=${topic} />
          <span>from <${Links} Link=${ModuleLink} names=${publishersOf(topic, clients)} none="no module" /></span>
        </li>`)}
    </ul>
  </section>`;

const Publications = ({ client, status }) => html`
  <section class="card" id="publishes">
    <h2 class="heading">Publishes${client.publishes.length === 0 && " nothing"}</h2>
    <ul class="rows">${client.publishes.map((topic) => html`
      <li class="label">
        <${TopicLink} name=${topic} />
        <span>to <${Links} Link=${ModuleLink} names=${subscribersOf(topic, status.clients)} none="no module by name" /></span>
        <${Traffic} carried=${traffic(status, topic, client.name)} />
      </li>`)}
    </ul>
  </section>`;
