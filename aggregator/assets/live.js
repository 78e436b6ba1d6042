// Keeps the page live: asks for it again every second, and changes what differs. All else works without it.

const PAUSE_MS = 1000;
const COPIED_MS = 2000;
/** Longer than `fencepost ui` waits, since its answer says more than a timeout does. */
const DEADLINE_MS = 8000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const lost = /** @type {HTMLElement} */ (document.querySelector("#lost"));
const live = /** @type {HTMLInputElement} */ (document.querySelector("#live"));
const copied = /** @type {HTMLElement} */ (document.querySelector("#copied"));

/**
 * Makes `old` look like `fresh`. What stays the same is not touched, and so keeps its focus and selection.
 * @param {ChildNode} old
 * @param {ChildNode} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  for (const surplus of olds.slice(freshes.length)) surplus.remove();
  for (const [place, child] of freshes.entries()) {
    const counterpart = olds[place];
    if (counterpart) patch(counterpart, child);
    else old.appendChild(child);
  }
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(DEADLINE_MS) }).catch(() => {
    throw new Error(`nothing answers at ${location.host}`);
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main:has(#as-of)");
  const why = page.querySelector("#why")?.textContent;
  if (!fresh) throw new Error(why ?? `something else answers at ${location.host}`);

  // Rows move as verdicts change. The focus moves with its link.
  const focused = document.activeElement;
  const area = focused?.closest("section[id]")?.id;
  patch(main, fresh);
  if (focused instanceof HTMLAnchorElement && !focused.isConnected) {
    const links = (document.getElementById(area ?? "") ?? main).querySelectorAll("a");
    [...links].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  document.title = page.title;
  lost.textContent = "";
}

/** @param {unknown} error */
function report(error) {
  const why = error instanceof Error ? error.message : error;
  const asOf = document.querySelector("#as-of")?.textContent;
  const notice = `Lost the aggregator: ${why}. What you see is from ${asOf}. Trying again.`;
  // A screen reader would repeat it.
  if (lost.textContent !== notice) lost.textContent = notice;
  document.title = "Lost the aggregator · fencepost";
}

async function keepLive() {
  if (live.checked && !document.hidden) await refresh().catch(report);
  setTimeout(keepLive, PAUSE_MS);
}

/** @param {MouseEvent} event */
async function copy({ target }) {
  const code = target instanceof HTMLButtonElement && target.closest(".copyable")?.querySelector("code");
  if (!code) return;
  getSelection()?.selectAllChildren(code);
  copied.textContent = await navigator.clipboard.writeText(code.innerText).then(
    () => "Copied.",
    () => "It is selected, for you to copy.",
  );
  setTimeout(() => copied.replaceChildren(), COPIED_MS);
}

// The cookie has the token by now. Without it, the address is safe to share.
const address = new URL(location.href);
address.searchParams.delete("token");
history.replaceState(null, "", address);

main.addEventListener("click", copy);
setTimeout(keepLive, PAUSE_MS);
