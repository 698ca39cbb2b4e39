// JSON Schemas as nested lists of fields.

import { h } from "../dom.js";
import { joined } from "../format.js";
import { icon } from "./icons.js";
import { prose } from "./widgets.js";

const RULES = {
  default: "default",
  minimum: "min",
  exclusiveMinimum: "above",
  maximum: "max",
  minLength: "min length",
  maxLength: "max length",
  minItems: "min items",
};

/** Views of schemas whose `$ref`s point into `schemas`. */
export function schemaViews(schemas) {
  const nameOf = (schema) => schema.$ref?.split("/").at(-1);
  const resolved = (schema) => schemas[nameOf(schema)] ?? schema;
  const choices = (schema) => schema.anyOf ?? schema.oneOf;

  function typeOf(schema) {
    const { type, items, enum: values, properties } = resolved(schema);
    if (properties) return nameOf(schema) ?? "object";
    if (choices(schema)) return choices(schema).map(typeOf).join(" | ");
    if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
    if (items) return choices(items) || items.enum ? `(${typeOf(items)})[]` : `${typeOf(items)}[]`;
    return type ?? "any";
  }

  /** The objects that a value can be, or hold. */
  function objectsIn(schema) {
    const { properties, items, additionalProperties } = resolved(schema);
    if (properties) return [schema];
    const inner = choices(resolved(schema)) ?? [items || additionalProperties];
    return inner.filter(Boolean).flatMap(objectsIn);
  }

  function fields(schema) {
    const { properties, required = [], description } = resolved(schema);
    const rows = [...new Set([...required, ...Object.keys(properties)])].map((name) =>
      field(name, properties[name], required.includes(name)),
    );
    return [h("ul.fields", rows), description && h("p.muted", prose(description))];
  }

  /** Filled only when opened, since a schema may contain itself. */
  function nested(schema) {
    const ontoggle = ({ target }) =>
      target.children.length > 1 || target.append(h("div", fields(schema)));
    return h("details.nested", { ontoggle }, h("summary", icon("chevron"), typeOf(schema)));
  }

  function field(name, schema, isRequired, place) {
    const all = Object.assign({}, ...(choices(schema) ?? []), schema);
    const rules = Object.keys(RULES)
      .filter((rule) => all[rule] != null)
      .map((rule) => `${RULES[rule]} ${JSON.stringify(all[rule])}`);
    return h(
      "li",
      h("b", h("code", name)),
      h("code.type", typeOf(schema)),
      isRequired && h("span.required", "required"),
      h("span.muted", joined(place && `in ${place}`, ...rules)),
      all.description && h("p", prose(all.description)),
      objectsIn(schema).map(nested),
    );
  }

  function shape(schema) {
    if (schema.allOf) return schema.allOf.map(shape);
    if (resolved(schema).properties) return fields(schema);
    return [schema.description && h("p", prose(schema.description)), objectsIn(schema).map(nested)];
  }

  return { field, shape };
}
