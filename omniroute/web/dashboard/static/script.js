"use strict";

const TOKEN = "omniroute-csrf-token";
const LOOK_EVERY_MS = 1000;

// Unlike a cookie, localStorage belongs to this port alone.
const signedIn = document.querySelector("[data-csrf-token]");
if (signedIn) {
  localStorage.setItem(TOKEN, signedIn.dataset.csrfToken);
  location.replace("/dashboard");
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

for (const form of document.querySelectorAll("form[method=post]")) {
  form.addEventListener("formdata", (event) => event.formData.set("csrf", localStorage.getItem(TOKEN)));
}

function showLocalTimes() {
  for (const time of document.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const isToday = at.toDateString() === new Date().toDateString();
    time.textContent = at.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
  }
}

// New figures would take away the keyboard's place or a selection, so they wait for those.
async function follow(live) {
  const isInUse = live.querySelector(":focus-visible") || !getSelection().isCollapsed;
  if (!document.hidden && !isInUse) {
    const reply = await fetch(`${live.dataset.live}?seen=${live.firstElementChild.dataset.seen}`).catch(() => null);
    document.getElementById("offline").hidden = Boolean(reply?.ok);
    const figures = reply?.status === 200 && (await reply.text().catch(() => null));
    if (figures) {
      const scrolled = [...live.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
      live.innerHTML = figures;
      live.querySelectorAll(".scroll").forEach((each, place) => (each.scrollLeft = scrolled[place]));
      showLocalTimes();
    }
  }
  setTimeout(follow, LOOK_EVERY_MS, live);
}

showLocalTimes();
document.querySelectorAll("[data-live]").forEach((live) => setTimeout(follow, LOOK_EVERY_MS, live));
