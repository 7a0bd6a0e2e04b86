// Starts the page: its sections' figures and pictures, and a link to each section.
"use strict";

function setUp(section) {
  setUpFigures(section);
  section.querySelectorAll(".gallery").forEach(setUpGallery);
}

function listSections() {
  const links = [...document.querySelectorAll("main > section")].map((section) => {
    const link = element("a", "", section.dataset.name ?? section.querySelector("h2").textContent);
    link.href = `#${section.id}`;
    return link;
  });
  document.querySelector("nav .column").replaceChildren(...links);
}

document.querySelectorAll("main > section").forEach(setUp);
listSections();
