// The view lives in the address, so that a reload keeps it and a link shares it.

export const view = () => new URLSearchParams(location.search);

// An empty value takes the name out. A new step is one that the browser's Back button undoes.
export function changeView(changes, { isNewStep = true } = {}) {
  const next = view();
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  const address = next.size ? `?${next}` : location.pathname;
  if (isNewStep) history.pushState(null, "", address);
  else history.replaceState(null, "", address);
}

export const addressOf = (values) => `?${new URLSearchParams(values)}`;
export const linkTo = (incidentId) => addressOf({ incident: incidentId });

export function go(address) {
  history.pushState(null, "", address);
  scrollTo(0, 0);
  dispatchEvent(new PopStateEvent("popstate"));
}

// A link within the page changes the view without loading the charts' library again.
addEventListener("click", (event) => {
  const link = event.target.closest?.('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.getAttribute("href"));
});
