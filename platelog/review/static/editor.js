// A meal's frames and form, on its own page or in the dialog of a day.
const formatNumber = (value) => Math.round(value).toLocaleString("en");

/** Returns a function that gives the id of the frame in view. */
function initializeViewer(viewer) {
  const keyFrames = findElements(".shot", viewer);
  const frameButtons = findElements(".strip button", viewer);
  let currentIndex = keyFrames.findIndex((frame) => !frame.hidden);
  let isUnblurred = false;

  function showFrame(requestedIndex) {
    currentIndex = (requestedIndex + keyFrames.length) % keyFrames.length;
    keyFrames.forEach((frame, index) => (frame.hidden = index !== currentIndex));
    frameButtons.forEach((button, index) => (button.ariaPressed = index === currentIndex));
  }

  async function toggleBlur() {
    const frameIds = keyFrames.map((frame) => frame.dataset.frame);
    await sendRequest(isUnblurred ? viewer.dataset.blur : viewer.dataset.reveal, { frame_ids: frameIds });
    isUnblurred = !isUnblurred;
    findElement("#reveal span", viewer).textContent = isUnblurred ? "Blur again" : "Unblur";
    for (const image of findElements("img", viewer)) image.src = isUnblurred ? `${image.src}&clear=1` : image.src.replace("&clear=1", "");
    if (!isUnblurred) dispatchEvent(new Event("blurred"));
  }

  frameButtons.forEach((button, index) => (button.onclick = () => showFrame(index)));
  findElement("#earlier", viewer).onclick = () => showFrame(currentIndex - 1);
  findElement("#later", viewer).onclick = () => showFrame(currentIndex + 1);
  findElement("#masks", viewer).onclick = ({ currentTarget }) => (currentTarget.ariaPressed = !viewer.classList.toggle("bare"));
  findElement("#reveal", viewer).onclick = () => runTask(toggleBlur, "");
  markMissingImages(viewer);
  showFrame(currentIndex);
  return () => keyFrames[currentIndex].dataset.frame;
}

/** Sets up the editor within `root`. `onSaved` gets the server's reply. Returns the editor's commands. */
function initializeEditor(root, onSaved) {
  const form = findElement("#meal", root);
  const viewer = findElement("#viewer", root);
  const getFrameId = viewer.hidden ? null : initializeViewer(viewer);
  const findRows = () => findElements(".line", form);
  const findField = (row, name) => findElement(`[name=${name}]`, row);
  const search = new FoodSearch(form, (field) => {
    updateForm();
    focusNextField(field);
  });
  const readLines = () =>
    findRows()
      .filter((row) => row.dataset.item || findField(row, "food").value.trim())
      .map((row) => ({
        item: row.dataset.item ?? null,
        ...Object.fromEntries(["food", "grams", "percent", "eaters"].map((name) => [name, findField(row, name).value])),
      }));
  const serializeForm = () => JSON.stringify([readLines(), form.kind.value, form.time_of_day?.value]);
  const initialState = serializeForm();
  // A confirmation covers only the exact lines that the server has rejected as suspect.
  let suspectState = null;
  let overriddenVersion = null;

  /** Lists the household measures of `food`, and shows the row's grams in the selected one. */
  function updateMeasure(row, food) {
    const select = findField(row, "measure");
    if (select.dataset.food !== food?.name) {
      select.dataset.food = food?.name;
      select.replaceChildren(...(food?.measures ?? []).map(([name, grams]) => new Option(`${name} (${grams} g)`, grams)));
      // It starts with the measure that comes nearest to the amount.
      const distances = [...select.options].map(({ value }) => Math.abs(Math.log(value / (findField(row, "grams").value || 1))));
      select.selectedIndex = distances.indexOf(Math.min(...distances));
    }
    select.parentElement.hidden = !select.length;
    const count = findField(row, "count");
    if (document.activeElement !== count) count.value = select.length ? +(findField(row, "grams").value / select.value).toFixed(2) : "";
  }

  /** Validates `row`, updates its shortcut, measure and energy, and returns its kcal, or NaN for an unknown food. */
  function updateRow(row, index) {
    const [foodField, gramsField, percentField, eatersField] = ["food", "grams", "percent", "eaters"].map((name) => findField(row, name));
    search.addFoods(JSON.parse(row.dataset.foods ?? "[]"));
    const food = search.findFood(foodField.value);
    const isOriginalFood = row.dataset.item && foodField.value === foodField.defaultValue;
    const isBlank = !row.dataset.item && !foodField.value.trim();
    foodField.required = gramsField.required = !isBlank;
    foodField.setCustomValidity(food || isOriginalFood || isBlank ? "" : "Choose a food from the list.");
    foodField.dataset.keys = findElement("kbd", row).textContent = index + 1;
    if (food && !row.dataset.item && !row.dataset.hasTypedGrams && row.dataset.filledFor !== food.name) {
      gramsField.value = food.grams;
      row.dataset.filledFor = food.name;
    }
    updateMeasure(row, food);
    const eaterCount = Number(eatersField.value);
    row.classList.toggle("companions", !eaterCount);
    const kcalPerGram = isOriginalFood ? row.dataset.kcal : food?.kcal_per_gram;
    const kcal = isBlank ? 0 : (kcalPerGram * gramsField.value * percentField.value) / 100 / (eaterCount || Infinity);
    findElement("output", row).value = isBlank || Number.isNaN(kcal) ? "–" : formatNumber(kcal);
    return kcal;
  }

  /** Names each mask as the form does. One whose food is in no line keeps the model's name only while the form is empty. */
  function updateLabels() {
    const rows = findRows().filter((row) => findField(row, "eaters").value !== "0");
    for (const label of findElements(".shot span", viewer)) {
      const row = rows.find(({ dataset }) => dataset.machineFood === label.dataset.machineFood);
      label.textContent = row ? findField(row, "food").value : label.dataset.machineFood;
      label.hidden = !row && (findRows().length > 0 || !("modelEstimate" in form.dataset));
    }
  }

  function updateForm() {
    const rows = findRows();
    const totalKcal = rows.map(updateRow).reduce((sum, kcal) => sum + kcal, 0);
    const isChanged = serializeForm() !== initialState;
    findElement("#save span", form).textContent = isChanged || "saves" in form.dataset ? "Save" : "Accept";
    const hasTotal = readLines().length && !Number.isNaN(totalKcal);
    findElement("#total", form).textContent = hasTotal ? `${isChanged ? "With your changes" : "Total"}: ${formatNumber(totalKcal)} kcal` : "";
    findElement("#share", form).parentElement.hidden = !rows.length;
    const needsConfirmation = serializeForm() === suspectState;
    findElement("#confirmation", form).hidden = !needsConfirmation;
    form.confirmed.disabled = !needsConfirmation;
    form.confirmed.checked &&= needsConfirmation;
    updateLabels();
  }

  /** Appends a line for the food `name`, which may be empty, and selects the field to type in next. */
  function addLine(name) {
    findElement("#lines", form).append(findElement("#new-line", form).content.cloneNode(true));
    const row = findRows().at(-1);
    findField(row, "food").value = name;
    updateForm(); // It enters the usual serving, which typing then replaces.
    const field = findField(row, name ? "grams" : "food");
    field.focus();
    field.select();
  }

  /** Replaces the lines that the reviewer did not type by the foods of `sourceId`, a frame or another meal. */
  async function replaceLines(url, sourceId) {
    const { html } = await sendRequest(url, { version: form.dataset.version, source_id: sourceId });
    for (const row of findRows()) if (row.dataset.item || !findField(row, "food").value) row.remove();
    findElement("#lines", form).prepend(...parseHtml(html).body.children);
    document.activeElement.blur();
    updateForm();
  }

  async function measureFrame() {
    showMessage("Measuring this frame. The first one also loads the models…");
    await replaceLines(findElement("#measure", viewer).dataset.url, getFrameId());
    showMessage("");
  }

  async function submitVerdict(fields) {
    const timeOfDay = form.time_of_day?.value.replace(/[:.]/, "").padStart(4, "0").replace(/..$/, ":$&");
    const body = {
      version: form.dataset.version,
      overridden_version: overriddenVersion,
      lines: readLines(),
      kind: form.kind.value || null,
      time_of_day: timeOfDay ?? null,
      note: form.note.value,
      amounts_confirmed: form.confirmed.checked,
      ...fields,
    };
    const reply = await sendRequest(form.action, body).catch((error) => {
      overriddenVersion = error.version ?? overriddenVersion;
      if (error.status === STATUS_NEEDS_CONFIRMATION) {
        suspectState = serializeForm();
        updateForm();
        form.confirmed.focus();
      }
      throw error;
    });
    await onSaved(reply);
  }

  form.oninput = ({ target }) => {
    const row = target.closest(".line");
    if (["count", "measure"].includes(target.name)) {
      if (target.name === "measure") findField(row, "count").value = 1;
      findField(row, "grams").value = +(findField(row, "count").value * findField(row, "measure").value).toFixed(1);
    }
    if (["grams", "count", "measure"].includes(target.name)) row.dataset.hasTypedGrams = "true";
    if (target.name === "eaters" && row.dataset.dish) {
      for (const other of findRows()) if (other.dataset.dish === row.dataset.dish) findField(other, "eaters").value = target.value;
    }
    if (target.id === "share" && target.value) for (const other of findRows()) findField(other, "percent").value = target.value;
    updateForm();
  };
  form.onchange = ({ target }) => {
    if (target.id === "same" && target.value) runTask(() => replaceLines(target.dataset.url, target.value), "");
    updateForm();
  };
  form.onclick = ({ target }) => {
    const row = target.closest(".line");
    if (target.matches(".remove")) row.remove();
    else if (target.matches(".candidate")) findField(row, "food").value = target.value;
    else if (target.matches(".suggestion")) addLine(target.value);
    else if (target.closest("#add")) addLine("");
    else if (target.closest("#not-eaten")) runTask(() => submitVerdict({ eaten: false, lines: [] }));
    else if (target.closest("#unknown") && form.reportValidity()) runTask(() => submitVerdict({ is_amount_unknown: true }));
    updateForm();
  };
  form.onkeydown = (event) => {
    // After the time of a new meal comes its first food.
    if (event.target.name === "time_of_day" && ["Enter", "Tab"].includes(event.key) && !event.shiftKey && !readLines().length) {
      event.preventDefault();
      if (findRows().length) findElement("[name=food]", form).focus();
      else addLine("");
    }
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    runTask(() => submitVerdict({}));
  };
  if (getFrameId) findElement("#measure", viewer).onclick = () => runTask(measureFrame, "");
  pageHooks.hasUnsavedEdits = () => form.checkVisibility() && (serializeForm() !== initialState || form.note.value !== "");
  updateForm();
  return { addLine, measureFrame };
}

if (findElement("#meal")) {
  initializeEditor(document, (reply) => openUrl(reply.next));
  const form = findElement("#meal");
  const fitForm = () => form.style.setProperty("--offset", `${form.getBoundingClientRect().top + scrollY + 8}px`);
  addEventListener("resize", fitForm);
  fitForm();
}
