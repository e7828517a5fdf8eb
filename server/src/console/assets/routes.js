// The part of the URL after `#` says what is shown, so that Back, reload and new tabs work.

/**
 * @param {string} view
 * @param {Record<string, string>} [query]
 */
export function href(view, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== "");
  const text = String(new URLSearchParams(given)).replaceAll("%2F", "/");
  return `#/${view}${text && "?"}${text}`;
}

export function currentRoute() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { view: view || "overview", query: new URLSearchParams(query) };
}
