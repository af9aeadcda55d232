// The strip of a day's frames: which of them have a tile, the cursor and the selection, and the loading of thumbnails.
const FOLDED_TILE_COUNTS = { episode: 24, possible: 24, seen: 8, quiet: 8, unworn: 3 };
const MIN_TILE_WIDTH_PIXELS = 106;
const MIN_COLUMN_COUNT = 4;
const MAX_CONCURRENT_THUMBNAILS = 3; // Leaves the browser connections for the preview and for edits.

class Strip {
  /** `onMove` is called whenever the cursor or the selection has changed. */
  constructor(onMove) {
    this.onMove = onMove;
    // These are keyed by frame id, so that they outlast an edit.
    this.tilesById = new Map();
    this.openedIds = new Set();
    this.unblurredIds = new Set();
    this.visibleRows = new Set();
    this.loadingCount = 0;
    this.isExtending = false;
    addEventListener("resize", () => this.element && this.fitColumns());
  }

  /** Draws the tiles in `element`, as the server rendered it, and keeps the cursor at the same frame or time. */
  attach(element) {
    const previous = this.ids && [this.anchor, this.cursor].map((index) => [this.ids[index], this.times[index]]);
    Object.assign(this, JSON.parse(element.dataset.frames), { element });
    this.indicesById = new Map(this.ids.map((id, index) => [id, index]));
    this.sections = findElements("section", element).map((node) => ({ node, start: +node.dataset.start, stop: +node.dataset.stop }));
    const locate = ([id, time]) => this.indicesById.get(id) ?? Math.max(0, this.times.findLastIndex((other) => other <= time));
    [this.anchor, this.cursor] = previous ? previous.map(locate) : [0, 0];
    this.observer?.disconnect();
    this.visibleRows.clear();
    this.observer = new IntersectionObserver((entries) => this.handleVisibility(entries), { rootMargin: "300px", scrollMargin: "300px" });
    this.columnCount = 0;
    this.fitColumns();
    element.onclick = (event) => {
      const section = this.sections.find(({ node }) => node.contains(event.target));
      const tile = event.target.closest(".frame");
      if (event.target.matches(".fold")) this.toggleSection(section);
      else if (tile) this.moveCursor(this.indicesById.get(tile.dataset.id), event.shiftKey);
      else if (section && event.target.closest("h3")) this.selectSection(section);
    };
    this.markSelection();
  }

  /** Draws all sections again if another number of tiles fits in a row. */
  fitColumns() {
    const columnCount = Math.max(MIN_COLUMN_COUNT, Math.floor(this.element.clientWidth / MIN_TILE_WIDTH_PIXELS));
    if (columnCount === this.columnCount) return;
    this.columnCount = columnCount;
    this.element.style.setProperty("--columns", columnCount);
    for (const section of this.sections) this.drawSection(section);
  }

  get selectedIds() {
    return this.ids.slice(Math.min(this.anchor, this.cursor), Math.max(this.anchor, this.cursor) + 1);
  }

  findSection(index = this.cursor) {
    return this.sections.find(({ stop }) => index < stop);
  }

  buildImageUrl(id, parameters = {}) {
    return addParameters(this.element.dataset.image, { frame: id, ...parameters, ...(this.unblurredIds.has(id) && { clear: 1 }) });
  }

  /** Returns the indices that a folded section shows: evenly spaced ones, and those that the cursor has been on. */
  listShownIndices({ node, start, stop }) {
    const count = FOLDED_TILE_COUNTS[node.dataset.type];
    const sampled = new Set(Array.from({ length: count }, (_, step) => start + Math.round((step * (stop - 1 - start)) / (count - 1))));
    const indices = Array.from({ length: stop - start }, (_, offset) => start + offset);
    return indices.filter((index) => sampled.has(index) || this.openedIds.has(this.ids[index]));
  }

  drawSection(section) {
    const { node, start, stop } = section;
    const tiles = this.listShownIndices(section).map((index) => this.getTile(index));
    const container = findElement(".tiles", node);
    for (const row of container.children) {
      this.observer.unobserve(row);
      this.visibleRows.delete(row);
    }
    // The browser skips the rows that are out of view, so that scrolling costs the same with thousands of tiles.
    const rows = Array.from({ length: Math.ceil(tiles.length / this.columnCount) }, () => document.createElement("div"));
    tiles.forEach((tile, index) => rows[Math.floor(index / this.columnCount)].append(tile));
    container.replaceChildren(...rows);
    for (const row of rows) this.observer.observe(row);
    const button = findElement(".fold", node);
    section.isFolded = tiles.length < stop - start;
    button.hidden = stop - start <= FOLDED_TILE_COUNTS[node.dataset.type];
    button.textContent = section.isFolded ? `Open ${formatNumber(stop - start)} frames` : "Fold";
  }

  toggleSection(section = this.findSection()) {
    for (const id of this.ids.slice(section.start, section.stop)) this.openedIds[section.isFolded ? "add" : "delete"](id);
    this.drawSection(section);
    this.markSelection();
  }

  getTile(index) {
    const id = this.ids[index];
    if (!this.tilesById.has(id)) {
      const tile = Object.assign(document.createElement("div"), { className: "frame", title: this.times[index] });
      Object.assign(tile.dataset, { id, time: this.times[index].slice(0, 5) });
      tile.append(Object.assign(new Image(), { alt: "", draggable: false, decoding: "async" }));
      this.tilesById.set(id, tile);
    }
    return this.tilesById.get(id);
  }

  handleVisibility(entries) {
    for (const { target, isIntersecting } of entries) this.visibleRows[isIntersecting ? "add" : "delete"](target);
    this.loadThumbnails();
  }

  /** Requests only the tiles in view, a few at a time, so that those which were scrolled past cost nothing. */
  loadThumbnails() {
    for (const tile of [...this.visibleRows].flatMap((row) => [...row.children])) {
      if (this.loadingCount >= MAX_CONCURRENT_THUMBNAILS) return;
      const image = tile.firstChild;
      const url = this.buildImageUrl(tile.dataset.id, { thumbnail: 1 });
      if (image.src === url || image.onload) continue;
      this.loadingCount++;
      image.onload = image.onerror = ({ type }) => {
        image.onload = image.onerror = null;
        tile.classList.toggle("missing", type === "error");
        this.loadingCount--;
        this.loadThumbnails();
      };
      image.src = url;
    }
  }

  setUnblurred(ids) {
    // A tile is hidden until its blurred image has arrived, also if it is out of view now.
    for (const id of this.unblurredIds.difference(ids)) this.tilesById.get(id)?.classList.add("missing");
    this.unblurredIds = ids;
    this.loadThumbnails();
  }

  /** Moves the cursor to `index`. With `isExtending`, the selection reaches from where it began to there. */
  moveCursor(index, isExtending = false, anchor = null) {
    this.cursor = Math.max(0, Math.min(index, this.ids.length - 1));
    this.anchor = anchor ?? (isExtending || this.isExtending ? this.anchor : this.cursor);
    this.isExtending = false;
    const tile = this.getTile(this.cursor);
    if (!tile.isConnected) {
      this.openedIds.add(this.ids[this.cursor]);
      this.drawSection(this.findSection());
    }
    this.markSelection();
    tile.scrollIntoView({ block: "nearest" });
    this.onMove();
  }

  /** Selects all of `section`, with the cursor on its first frame. */
  selectSection(section) {
    this.moveCursor(section.start, false, section.stop - 1);
    section.node.scrollIntoView({ block: "center" });
  }

  markSelection() {
    const selectedIds = new Set(this.selectedIds);
    for (const [id, tile] of this.tilesById) {
      tile.classList.toggle("selected", selectedIds.has(id));
      if ((tile.ariaCurrent === "true") !== (id === this.ids[this.cursor])) tile.ariaCurrent = id === this.ids[this.cursor];
    }
  }
}
