// Buttons that do more than one plain thing.

import { button, html } from "../dom.js";

/**
 * A row of buttons, of which one is pressed.
 * @template {string} Option
 * @param {string} label
 * @param {Option[]} options
 * @param {Option} chosen
 * @param {(option: Option) => void} choose
 */
export function choice(label, options, chosen, choose) {
  const buttons = options.map((option) => {
    const press = () => {
      for (const it of buttons) it.ariaPressed = String(it.textContent === option);
      choose(option);
    };
    return button(option, press, { "aria-pressed": String(option === chosen) });
  });
  return html("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

/** @param {string} text */
export function command(text) {
  const code = html("code", {}, text);
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(code);
      copy.textContent = "Selected";
    }
    setTimeout(() => (copy.textContent = "Copy"), 2000);
  });
  copy.ariaLive = "polite";
  return html("div", { class: "command" }, code, copy);
}
