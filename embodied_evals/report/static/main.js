// Builds the page, and follows the address: #episode=ROW&t=SECONDS is the player.

function overviewOf(data, trials) {
  const hidden = data.hidden > 0 && `Held out, and so only in the totals: ${counted(data.hidden, "trial")}.`;
  const isSearched = Boolean(data.summaries.at(-1).search);
  return h(
    "main",
    null,
    heading(data),
    data.comparison && verdict(data),
    isSearched ? searchSection(data) : headline(data),
    notes(data),
    data.comparison && [changes(data, "regressions"), contrasts(data), changes(data, "fixes")],
    !data.summaries.at(-1).search?.findings && failures(data, (index) => trials.showGroup(index)),
    !isSearched && section("tasks", "Tasks and rules", hidden, data.tasks.map((task) => taskSection(data, task))),
    trials.element,
  );
}

async function main() {
  const data = store.has("overview") ? await store.get("overview") : null;
  const trials = data && new TrialTable(data);
  const overview = data && overviewOf(data, trials);
  let player;
  const route = () => {
    const asked = new URLSearchParams(location.hash.slice(1));
    const row = data ? Number(asked.get("episode") ?? NaN) : 0;
    const isOpen = !data || canPlay(data, row);
    document.body.classList.toggle("watching", isOpen);
    if (overview) overview.inert = isOpen;
    if (isOpen) {
      player ??= new Player(data && ((from, step) => trials.beside(from, step)));
      if (!player.element.isConnected) document.body.append(player.element);
      return player.open(row, data?.trials[row], Number(asked.get("t")) || 0);
    }
    player?.close();
    if (player) player.element.hidden = true;
  };
  if (data) {
    store.version = data.version;
    document.body.append(overview);
  }
  addEventListener("hashchange", route);
  await route();
  const damaged = data ? await store.get("damaged") : [];
  if (damaged.length) document.getElementById("notes").append(damagedNote(damaged));
}

main().catch((error) => document.body.prepend(h("p", { class: "problem fail", role: "alert" }, error.message)));
