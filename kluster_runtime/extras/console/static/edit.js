// The forms that add a group to a running cluster, change one, and remove one.

import { h } from "./dom.js";
import { field, input, Mistake, refusal } from "./forms.js";
import { dialog, openDialog } from "./parts.js";
import { call } from "./session.js";
import { app, tell } from "./state.js";
import { memory, size } from "./words.js";

const ID = "group";
let opened = 0;

/** `keys` are the values at this moment. Only those that the user then changes are sent. */
function open(editing) {
  app.local.editing = { ...editing, number: ++opened };
  openDialog(ID)();
}

export const openChange = (name, { keys, shape }) => open({ name, keys, profile: shape.profile });

export function openAdd() {
  call("GET", "home")
    .then(({ profiles, default: usual }) => open({ keys: {}, profile: "", profiles, usual }), tell);
}

/** Update one group, and tell of any key that does not take effect as it was given. */
export async function update(cluster, name, keys, done) {
  const spec = { groups: { [name]: keys } };
  const { events } = await call("PATCH", `clusters/${cluster.id}`, { spec })
    .catch((error) => Promise.reject(withoutGroup(error, name, cluster)));
  const known = cluster.events.at(-1)?.number ?? 0;
  const notices = events.filter((it) => it.number > known).map((it) => it.text);
  await app.refresh();
  tell([done, ...notices].join("\n"), notices.length > 0);
}

export function editDialogs(cluster, { editing }, now) {
  return editing && [groupDialog(cluster, editing, now), editing.name && removal(cluster, editing)];
}

function groupDialog(cluster, editing, now) {
  const { name: present, keys, profile, usual } = editing;

  async function save(fields, form) {
    const name = present ?? fields.get("name").trim();
    // To the gateway, a name that it knows means a change, and any other a new group.
    const exists = Object.hasOwn(cluster.groups, name);
    if (present && !exists) throw new Mistake(null, `${name} has been removed meanwhile.`);
    if (!present && ((exists && name !== editing.unanswered) || name === "scheduler")) {
      throw new Mistake("name", "The cluster uses that name already. Choose another.");
    }
    const changed = changedKeys(form, keys);
    try {
      if (!present || Object.keys(changed).length) {
        await update(cluster, name, changed, `${present ? "Changed" : "Added"} ${name}.`);
      }
    } catch (error) {
      // The group may have been added, and is then this form's own.
      if (error.outage) editing.unanswered = name;
      throw error;
    }
    form.parentNode.close();
  }

  function remove() {
    document.getElementById(ID).close();
    openDialog("remove")();
  }

  const entry = (key, label, more) =>
    field(ID, key, label, { value: keys[key], required: Boolean(present), ...more });
  const counted = (min, placeholder) => ({ type: "number", min, placeholder });
  const hint = !present ? "What you leave empty is the site's default."
    : "A change replaces the workers, and keeps their results.";
  const sizes = profile ? `The profile ${profile} fixes the size.` : "Sizes are for one worker.";
  return dialog(ID, present ? `Change ${present}` : "Add a group", save, [
    h("div.stack", { key: editing.number },
      !present && [entry("name", "Name", { required: true, pattern: ".*\\S.*" }), kinds(editing, now)],
      h("div.fields", {},
        !profile && [
          entry("cores", "Cores", counted(1, usual?.cores)),
          entry("memory", "Memory", { placeholder: usual && memory(usual.memory) }),
          entry("gpus", "GPUs", counted(0, usual?.gpus)),
          entry("queue", "Queue", { required: false }),
        ],
        entry("walltime", "Walltime", { placeholder: present ? "" : "as in 2h" }),
        !present && entry("maximum", "Maximum", counted(0))),
      h("small.quiet", {}, `${sizes} ${hint}`),
      h("label.inline", {},
        input(ID, "reserved", { type: "checkbox", checked: keys.reserved }),
        "Reserve it for tasks that name it, or fit no other group"),
      refusal(ID, "reserved")),
  ], [
    h("button.primary", {}, present ? "Save" : "Add"),
    present && Object.keys(cluster.groups).length > 1
      && h("button.danger.apart", { type: "button", onclick: remove }, "Remove"),
  ]);
}

function kinds(editing, now) {
  function onchange({ target }) {
    editing.profile = target.value;
    app.draw();
  }
  const offer = ({ name, shape, paused_until }) => h("option", { value: name },
    `${name}: ${size(shape)}${paused_until > now ? " (paused by the admin)" : ""}`);
  return editing.profiles.length > 0 && h("div.field", {},
    h("label", {}, "Kind of worker",
      h("select", { name: "profile", onchange },
        h("option", { value: "" }, "A size of your own"),
        editing.profiles.map(offer))),
    refusal(ID, "profile"));
}

function changedKeys(form, before) {
  const changed = {};
  for (const { name, type, value, checked } of form.elements) {
    const typed = type === "number" && value ? Number(value) : value?.trim() || null;
    const [now, usual] = type === "checkbox" ? [checked, false] : [typed, null];
    if (name && name !== "name" && now !== (before[name] ?? usual)) changed[name] = now;
  }
  return changed;
}

/** This form's fields are named for a group's keys, with no path before them. */
function withoutGroup(error, name, cluster) {
  const { message } = error;
  const isAbout = (group) => message.startsWith(`groups.${group}.`);
  if (isAbout(name)) return new Error(message.slice(`groups.${name}.`.length));
  if (!message.startsWith("groups.") || Object.keys(cluster.groups).some(isAbout)) return error;
  // The path ends in the refused name, which may be quoted or cut short there.
  return new Mistake("name", message.replace(/^.*?: (?=['"])/, ""));
}

function removal(cluster, { name }) {
  async function remove(fields, form) {
    if (Object.hasOwn(cluster.groups, name)) await update(cluster, name, null, `Removed ${name}.`);
    form.parentNode.close();
    document.getElementById("groups")?.focus();
  }
  return dialog("remove", `Remove ${name}?`, remove,
    h("p", {}, "Its workers leave once their results are on other groups' workers. ",
      "Tasks that are marked for it fail."),
    h("button.primary.danger", {}, "Remove group"));
}
