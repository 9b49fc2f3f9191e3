// Every address and name is a link to its view.
import { addressOf } from "./address.js";
import { link, make } from "./elements.js";

const IPV4 = /^\d{1,3}(\.\d{1,3}){3}(\/\d+)?$/;
const WORD = /([\w%*-]+(?:\.[\w%*-]+)+(?:\/\d+)?|[\da-f]*:[\da-f]*:[\da-f:]*[\da-f]|[\w-]+)/i;

export const hostLink = (host) => (host ? link(host, addressOf({ of: host }), { className: "host" }) : "-");

export function endLink(host, port) {
  if (port == null) return hostLink(host);
  return make("span", host?.includes(":") ? ["[", hostLink(host), "]"] : host && hostLink(host), `:${port}`);
}

export const commas = (items) => items.flatMap((item, at) => (at ? [", ", item] : [item]));

// A sentence, with a link for each IPv4 address and for each of the `known` hosts and names.
export function withLinks(sentence, known) {
  return sentence.split(WORD).map((word) => (IPV4.test(word) || known.includes(word) ? hostLink(word) : word));
}
