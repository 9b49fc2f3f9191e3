// Asks the monitor. A refusal becomes an error that holds the monitor's own words.

export class Refusal extends Error {
  constructor(status, text) {
    super(text.trim());
    this.status = status;
  }
}

export async function ask(path, { body, seconds = 8 } = {}) {
  const posting = body ? { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) } : {};
  const response = await fetch(`api/${path}`, { ...posting, signal: AbortSignal.timeout(1000 * seconds) });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

export const causeOf = (error) => (error instanceof Refusal ? error.message : "the monitor does not answer.");

// Long enough for a monitor without a history, which reads the flows topic.
export const READING = { seconds: 300 };

// What this monitor can do, as its last state said.
export const abilities = { is_live: true, has_history: false, takes_rules: false };
