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

export const linkTo = (incidentId) => `?${new URLSearchParams({ incident: incidentId })}`;
