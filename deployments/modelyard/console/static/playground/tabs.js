// Tabs that follow the arrow keys and the address's fragment.

import { el, failure, slug } from "../common/dom.js";

/**
 * `builders` maps a title to a function that makes its content when it is first shown.
 * `first` is the title to show if the address names none.
 */
export function showTabs(container, builders, first) {
  const tabs = Object.entries(builders).map(([title, build], index) => {
    const [tabId, panelId] = [`${slug(title)}-tab`, `${slug(title)}-panel`];
    const onclick = () => choose(index);
    return {
      title,
      fragment: `#${slug(title)}`,
      button: el("button", { role: "tab", id: tabId, "aria-controls": panelId, onclick }, title),
      panel: el("div", { role: "tabpanel", id: panelId, "aria-labelledby": tabId }),
      build,
    };
  });
  const built = new Set();
  const named = () => tabs.find(({ fragment }) => fragment === location.hash);
  let current = tabs.find(({ title }) => title === first) ?? tabs[0];

  async function show() {
    const shown = (current = named() ?? current);
    for (const tab of tabs) {
      tab.button.ariaSelected = String(tab === shown);
      tab.button.tabIndex = tab === shown ? 0 : -1;
      tab.panel.hidden = tab !== shown;
    }
    if (built.has(shown)) return;
    built.add(shown);
    try {
      shown.panel.replaceChildren(await shown.build());
    } catch (error) {
      built.delete(shown);
      shown.panel.replaceChildren(failure(error));
    }
  }

  /** The browser cannot scroll to a fragment that is no element's id. */
  async function followAddress() {
    await show();
    if (named()) container.parentElement.scrollIntoView();
  }

  function choose(index) {
    const { fragment, button } = tabs.at(index % tabs.length);
    history.replaceState(null, "", fragment);
    button.focus();
    show();
  }

  function onkeydown(event) {
    const index = tabs.findIndex(({ button }) => button === event.target);
    const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey) return;
    event.preventDefault();
    choose(next);
  }

  container.append(
    el("div", { role: "tablist", onkeydown }, tabs.map(({ button }) => button)),
    ...tabs.map(({ panel }) => panel),
  );
  addEventListener("hashchange", followAddress);
  followAddress();
}
