// A press acts once. By the time of a second, another button may be in the first one's place.

const SETTLE_MS = 700;

/** Disables a button for a moment, as it may have come under a pointer aimed at another. */
export function settling(button) {
  button.disabled = true;
  setTimeout(() => (button.disabled = false), SETTLE_MS);
  return button;
}

function dropRepeat(event) {
  const again = event.type === "click" ? event.detail > 1 : event.repeat && event.key === "Enter";
  if (!again || !event.target.closest?.("button:not(.repeats)")) return;
  event.preventDefault();
  event.stopPropagation();
}

for (const type of ["click", "keydown"]) addEventListener(type, dropRepeat, true);
