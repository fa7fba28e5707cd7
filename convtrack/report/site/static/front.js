// A site that is no longer published must still show that its machines have gone silent.
for (const machine of document.querySelectorAll("[data-silent-after]")) {
  machine.querySelector(".warn").hidden = Date.now() < Date.parse(machine.dataset.silentAfter);
}
