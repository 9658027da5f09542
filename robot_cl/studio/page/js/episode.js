// One episode: its labels and relatives, its cameras, its timeline and its plots.

import { call, episodePath, newestOnly, Superseded } from "./api.js";
import { $, fill, h, refill } from "./dom.js";
import { follow } from "./follow.js";
import { labels } from "./labels.js";
import { link } from "./link.js";
import { refreshList } from "./list.js";
import { Player } from "./player.js";
import { plots } from "./plots.js";
import { timeline } from "./timeline.js";
import { episodeLink, modelLabelled, outcome } from "./words.js";

const load = newestOnly(async (id) => id && call("GET", episodePath(id)));
const loadLabels = newestOnly((id) => call("GET", `${episodePath(id)}/labels`));
/** The episode on show: its `id`, its `player`, and a function to `show` newer labels. */
let open = null;

export async function showEpisode(id, step) {
  close();
  let episode;
  try {
    episode = await load(id);
  } catch (error) {
    if (error instanceof Superseded) return;
    return close(h("p.empty.error", {}, error.message));
  }
  if (!episode) return close(h("p.empty", {}, "Choose an episode to play it back."));
  const player = new Player(episode);
  const heading = labels(episode, () => Promise.allSettled([refresh(), refreshList()]));
  const [family, line] = [h("p.relatives.row"), h("div.line")];
  const show = (labelled) => {
    const { parent, branches, judgement, progress } = labelled;
    heading.show(labelled);
    refill(family, branches, () => relatives(parent, branches));
    refill(line, [branches, judgement, progress], () => timeline(episode, labelled, player));
  };
  show(episode);
  fill(
    $("episode"),
    heading.element,
    family,
    player.cameras,
    h("section.card", {}, transport(episode, player), line),
    plots(episode, player),
  );
  player.onStep((at) => $("episode").style.setProperty("--at", player.share(at)));
  player.seek(step);
  open = { id, player, show };
}

function close(notice) {
  open?.player.pause();
  open = null;
  if (notice) fill($("episode"), notice);
}

async function refresh() {
  const asked = open;
  try {
    const labelled = asked && (await loadLabels(asked.id));
    if (asked === open) asked?.show(labelled);
  } catch (error) {
    if (error.cause !== 400) throw error;
    if (asked === open) close(h("p.empty.error", {}, error.message)); // It is purged or damaged.
  }
}

function relatives(parent, branches) {
  const links = branches.map((branch) =>
    h(
      "span",
      {},
      h(`span.outcome.${outcome(branch.outcome)}`),
      episodeLink(branch.id, 0, `Branch at step ${branch.parent.step}`),
      modelLabelled(branch),
    ),
  );
  if (parent) {
    const text = `Branches from step ${parent.step} of ${parent.episode}`;
    links.unshift(episodeLink(parent.episode, parent.step, text));
  }
  return links;
}

function transport(episode, player) {
  const play = h("button.play.repeats", { onclick: () => player.toggle() });
  const speeds = [0.25, 0.5, 1, 2, 4].map(
    (speed) => new Option(`${speed}×`, speed, false, speed === 1),
  );
  const speed = h(
    "select",
    { ariaLabel: "Speed", onchange: () => (player.speed = +speed.value) },
    speeds,
  );
  const clock = h("span.clock.grow");
  const takeOver = () => {
    player.pause();
    link.startSession("replay", { episode: episode.id, step: player.step });
  };
  const title = episode.restorable
    ? "Restores the simulator to this step"
    : "After Start, the robot replays the episode up to this step";
  player.onStep(() => (play.textContent = player.playing ? "Pause" : "Play"));
  player.onFrame(({ step, time_s }) => {
    const time = `${time_s.toFixed(1)} / ${episode.duration_s.toFixed(1)} s`;
    fill(clock, `Step ${step}`, h("span.muted", {}, ` · ${time}`));
  });
  return h(
    "div.row",
    {},
    play,
    speed,
    clock,
    episode.has_actions && h("button.teach", { onclick: takeOver, title }, "Take over from here"),
  );
}

follow("episodes", refresh);
