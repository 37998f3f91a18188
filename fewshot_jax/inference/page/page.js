"use strict";
// Names reach the page only as text nodes and properties, never as markup.

const facts = JSON.parse(document.getElementById("facts").textContent);
const { labels, examples, predictions } = facts;
const LARGEST_MATRIX = 30;
const dialog = document.querySelector("dialog");

const members = labels.map(() => []);
for (const example of examples) members[example.truth].push(example);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const box = (className, ...children) => make("div", { className }, ...children);
const small = (...children) => make("small", {}, ...children);
const button = (text, onclick) => make("button", { className: "button", onclick }, text);
const className = (index) => make("bdi", { title: labels[index] }, labels[index]);
const fileName = (photo) => small(photo.name.split(/[\\/]/).pop());
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const isPrediction = (photo) => "score" in photo;

// A photo of a class that the classifier lacks is handled rightly if it is called unknown.
function isMistake(photo) {
  if (photo.truth === null || photo.guess === null) return false;
  return photo.truth < facts.classes.length ? photo.guess !== photo.truth : photo.known;
}

function bar(high, low = 0) {
  const filled = make("i");
  Object.assign(filled.style, { marginLeft: `${100 * low}%`, width: `${100 * (high - low)}%` });
  return make("span", { className: "bar" }, filled);
}

// Thumbnails stay as text until they are shown, which is what lets a large page open quickly.
const thumbnailBlocks = document.querySelectorAll("script.thumbnails");
const thumbnails = [];
function picture(photo) {
  const block = Math.floor(photo.thumbnail / facts.thumbnailsInBlock);
  const source = (thumbnails[block] ??= thumbnailBlocks[block].textContent.split(" "))[
    photo.thumbnail % facts.thumbnailsInBlock
  ];
  if (!source) return make("small", { className: "picture" }, "no picture");
  return make("img", { className: "picture", alt: photo.name, loading: "lazy", src: `data:image/jpeg;base64,${source}` });
}

function card(photo, ...caption) {
  const properties = { className: isMistake(photo) ? "photo wrong" : "photo", title: photo.name, onclick: () => enlarge(photo) };
  return make("button", properties, picture(photo), caption.length > 0 && make("span", { className: "caption" }, caption));
}

function describedCard(photo) {
  const name = fileName(photo);
  const mistake = (text, index) => isMistake(photo) && make("span", { className: "bad" }, text, className(index));
  if (!isPrediction(photo)) return card(photo, name, mistake("✗ as ", photo.guess));
  const verdict = photo.known ? small(percent(photo.score)) : make("small", { className: "doubt" }, `${percent(photo.score)}, unknown`);
  return card(photo, make("b", {}, className(photo.guess)), bar(photo.score), verdict, mistake("✗ is ", photo.truth), name);
}

function chart(rows) {
  return box("growth", rows.flatMap(([name, share]) => [make("span", {}, name), bar(share), make("span", {}, percent(share))]));
}

function enlarge(photo) {
  const figure = (each, ...title) => box("", picture(each), make("span", {}, ...title), make("small", { className: "path" }, each.name));
  const nearest = examples[photo.nearest];
  const notes = [
    photo.truth !== null && ["Filed as ", className(photo.truth), ". "],
    !isPrediction(photo) && photo.guess !== null && ["The other examples take it for ", className(photo.guess), "."],
    photo.known === false && "It seems to belong to none of the classes.",
  ];
  const content = box(
    "",
    box("photos", figure(photo, "This photo"), nearest && figure(nearest, "Nearest example of ", className(nearest.truth))),
    make("p", {}, ...notes),
    photo.likeliest && chart(photo.likeliest.map(([index, share]) => [className(index), share])),
    box("controls", button("Close", () => dialog.close())),
  );
  dialog.replaceChildren(content);
  dialog.showModal();
}
dialog.onclick = (event) => event.target === dialog && dialog.close();

// Draws the first of many items, and more on request.
function paged(layout, items, draw, first) {
  const list = box(layout);
  const controls = box("controls");
  function show(count) {
    for (const item of items.slice(list.childElementCount, count)) list.append(draw(item));
    const left = items.length - list.childElementCount;
    controls.replaceChildren(...(left ? [button(`Show more (${left.toLocaleString("en")} left)`, () => show(3 * count))] : []));
  }
  show(first);
  return box("", list, controls);
}

const gallery = (photos, first) => paged("photos", photos, describedCard, first);

function section(title, lead, ...content) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  // In a notebook's frame, a plain link would lead to the notebook.
  const onclick = (event) => {
    event.preventDefault();
    document.getElementById(id).scrollIntoView();
  };
  document.querySelector("nav").append(make("a", { href: `#${id}`, onclick }, title));
  const heading = make(id === "summary" ? "h1" : "h2", {}, id === "summary" ? document.title : title);
  document.querySelector("main").append(make("section", { id }, heading, make("p", {}, lead), ...content));
}

function showSummary() {
  const figure = (title, value, ...notes) => box("panel", title, make("b", {}, value), ...notes);
  const accuracy = (title, { accuracy, low, high }) =>
    accuracy !== null && figure(title, percent(accuracy), bar(high, low), small(`95% interval: ${percent(low)} to ${percent(high)}`));
  const unknown = predictions.filter((each) => !each.known).length;
  document.title = `${counted(facts.classes.length, "class", "classes")} from ${counted(facts.exampleCount, "example")}`;
  section(
    "Summary",
    `Model: ${facts.model}`,
    box(
      "figures",
      facts.measured && accuracy("Measured accuracy", facts.measured),
      accuracy("Accuracy to expect", facts.estimate),
      predictions.length > 0 && figure("Photos classified", predictions.length.toLocaleString("en"), small(`${unknown.toLocaleString("en")} unknown`)),
      figure("Suspects", facts.suspects.length, small("examples that look misfiled")),
      facts.strangers !== null && figure("Strangers let in", percent(facts.strangers), small("of a new, similar class would pass as known")),
    ),
    facts.estimate.advice && box("panel advice", facts.estimate.advice),
  );
}

function showPredictions() {
  const kinds = { All: () => true, Mistakes: isMistake, Unknown: (each) => !each.known, Known: (each) => each.known };
  if (!facts.measured) delete kinds.Mistakes;
  const option = (text, value) => make("option", { value }, text);
  const kind = make("select", { ariaLabel: "Kind" }, Object.keys(kinds).map((name) => option(`${name} (${predictions.filter(kinds[name]).length})`, name)));
  const guess = make("select", { ariaLabel: "Class" }, option("Any class", ""), facts.classes.map((_, index) => option(labels[index], index)));
  const order = make("select", { ariaLabel: "Order" }, option("Least sure first", 1), option("Most sure first", -1));
  const search = make("input", { type: "search", ariaLabel: "File name", placeholder: "File name" });
  const results = box("");
  function update() {
    const chosen = predictions
      .filter(kinds[kind.value])
      .filter((each) => guess.value === "" || each.guess === Number(guess.value))
      .filter((each) => each.name.toLowerCase().includes(search.value.toLowerCase()))
      .sort((one, other) => order.value * (one.score - other.score));
    results.replaceChildren(chosen.length ? gallery(chosen, 60) : small("No photo matches."));
  }
  update();
  const controls = make("div", { className: "controls", oninput: update }, kind, guess, order, search);
  section("Predictions", "Choose a photo to see it beside its nearest example.", controls, results);
}

function showSuspects() {
  function draw({ example, resembles, doubt }) {
    const photo = examples[example];
    const others = (title, index) =>
      box("", small(title, className(index)), box("photos", members[index].filter((each) => each !== photo).slice(0, 4).map((each) => card(each))));
    const strong = (index) => make("b", {}, className(index));
    const heading = make("h3", {}, "Filed as ", strong(photo.truth), ", looks like ", strong(resembles), small(photo.name));
    return box("panel suspect", heading, card(photo, `${percent(doubt)} doubt`), others("It resembles ", resembles), others("The rest of ", photo.truth));
  }
  const lead = facts.suspects.length
    ? "These examples look misfiled, the likeliest first. Move those that are, or change them with fewshot-jax edit."
    : "No example looks misfiled.";
  section("Suspects", lead, paged("stack", facts.suspects, draw, 5));
}

function showDuplicates() {
  const draw = (pair) => box("panel photos", pair.map((index) => card(examples[index], className(examples[index].truth), fileName(examples[index]))));
  section("Near copies", "Each pair teaches little more than one photo would.", paged("pairs", facts.duplicates, draw, 8));
}

function showConfusions() {
  const photos = facts.measured ? predictions : examples;
  const counts = new Map(facts.confusion.map(([truth, guess, count]) => [`${truth} ${guess}`, count]));
  const totals = labels.map(() => 0);
  const confused = new Set();
  for (const [truth, guess, count] of facts.confusion) {
    totals[truth] += count;
    if (truth !== guess) confused.add(truth).add(guess);
  }
  // The counts come largest first, so a matrix that must be cut keeps the worst confusions.
  const kept = [...new Set([...confused, ...labels.keys()])].slice(0, LARGEST_MATRIX).sort((one, other) => one - other);
  const columns = kept.filter((index) => index < facts.classes.length);
  const chosen = box("");
  function cell(truth, guess) {
    const count = counts.get(`${truth} ${guess}`);
    if (!count) return make("td");
    const title = `${labels[truth]}, taken for ${labels[guess]}: ${count}`;
    function onclick() {
      chosen.replaceChildren(make("p", {}, title), gallery(photos.filter((each) => each.truth === truth && each.guess === guess), 30));
      chosen.scrollIntoView({ block: "nearest" });
    }
    const shaded = make("button", { className: truth === guess ? "" : "wrong", title, ariaLabel: title, onclick }, count);
    shaded.style.setProperty("--share", percent(0.15 + (0.45 * count) / totals[truth]));
    return make("td", {}, shaded);
  }
  const header = (scope, index) => make("th", { scope }, className(index));
  const rows = kept.filter((truth) => totals[truth]).map((truth) => make("tr", {}, header("row", truth), columns.map((guess) => cell(truth, guess))));
  const lead = [
    facts.measured ? "Each row is a class of the labelled photos," : "Each example was judged without itself. A row is a class,",
    "and the columns are what it was taken for. Choose a number to see its photos.",
    kept.length < labels.length ? `These are the ${kept.length} most confused classes.` : "",
  ];
  const table = make("table", {}, make("tr", {}, make("th"), columns.map((guess) => header("col", guess))), rows);
  section("Confusions", lead.join(" "), box("panel matrix", table), chosen);
}

function showGrowth() {
  const rows = facts.growth.map(([count, accuracy]) => [counted(count, "example"), accuracy]);
  section("Growth", "Accuracy by the number of examples in each class. While it still rises, more will help.", box("panel", chart(rows)));
}

function showClasses() {
  function draw(index) {
    const { count, accuracy } = facts.classes[index];
    const notes = [count ? counted(count, "example") : "known by its name alone"];
    if (accuracy !== null) notes.push(`${percent(accuracy)} recognised from the others`);
    if (members[index].length < count) notes.push(`${members[index].length} shown`);
    return box("panel stack", make("h3", {}, className(index), small(notes.join(", "))), gallery(members[index], 18));
  }
  const weakness = (index) => facts.classes[index].accuracy ?? 1;
  const order = [...facts.classes.keys()].sort((one, other) => weakness(one) - weakness(other));
  section("Classes", "The examples, with the weakest class first. A red frame marks one that was taken for another class.", paged("stack", order, draw, 50));
}

showSummary();
if (predictions.length) showPredictions();
showSuspects();
if (facts.duplicates.length) showDuplicates();
if (facts.confusion.length) showConfusions();
if (facts.growth.length > 1) showGrowth();
showClasses();
