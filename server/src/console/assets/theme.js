// Light or dark: as the system has it, until the button is used.

/** @param {HTMLElement} toggle */
export function startTheme(toggle) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const current = () => sessionStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
  const other = () => (current() === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.style.colorScheme = current();
    toggle.textContent = other() === "dark" ? "Dark" : "Light";
    toggle.ariaLabel = `Use the ${other()} theme`;
  };
  toggle.addEventListener("click", () => {
    sessionStorage.setItem("theme", other());
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
