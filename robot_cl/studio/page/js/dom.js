// Builds elements. Strings only ever become text nodes, and the page's policy forbids innerHTML.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.row.wide", {href}, "text")`. False and missing children are left out. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes.filter(Boolean));
  element.append(...present(children));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Rebuilds only when `data` has changed, so that a button is not replaced in mid-click. */
export function refill(element, data, build) {
  const key = JSON.stringify(data);
  if (element.builtFrom !== key) fill(element, build());
  element.builtFrom = key;
}

export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

/** Keeps the choice. `any` labels a first option that stands for none. */
export function setOptions(select, values, any, chosen = select.value) {
  const options = () => [any && new Option(any, ""), values.map((v) => new Option(v, v))];
  refill(select, [values, any], options);
  if (values.includes(chosen) && select.value !== chosen) select.value = chosen;
}

/** Returns a form's fields that are filled in. */
export function fields(form) {
  const valueOf = (input) =>
    ({ number: input.valueAsNumber, checkbox: input.checked })[input.type] ?? input.value;
  const filled = [...form.elements].filter((input) => input.name && input.value !== "");
  return Object.fromEntries(filled.map((input) => [input.name, valueOf(input)]));
}

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle(fields(form));
  });
  return form;
}

export function toast(text, kind = "error") {
  const note = h(`p.toast.${kind}`, { onclick: () => note.remove() }, text);
  for (const old of [...$("toasts").children]) if (old.textContent === text) old.remove();
  $("toasts").append(note);
  setTimeout(() => note.remove(), 10_000);
}
