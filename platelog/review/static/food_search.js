// The list of foods under the field that is being typed in.
class FoodSearch {
  /** `onChoose` is called with a field after a food has been put in it. */
  constructor(form, onChoose) {
    const tagFoods = (json, description) => JSON.parse(json).map((food) => ({ ...food, description }));
    this.url = form.dataset.search;
    this.list = findElement("#choices", form);
    this.onChoose = onChoose;
    this.recentFoods = tagFoods(form.dataset.recent, "in another meal of this participant");
    this.defaultFoods = [...tagFoods(form.dataset.suggested, "seen by the model"), ...this.recentFoods];
    this.foodsByName = new Map();
    this.addFoods(this.defaultFoods);
    this.choices = [];
    this.activeIndex = -1;
    const forFoodField = (handler) => (event) => event.target.name === "food" && handler(event.target, event);
    form.addEventListener("focusin", forFoodField((field) => field.value || this.updateChoices(field)));
    form.addEventListener("input", forFoodField((field) => this.updateChoices(field).catch((error) => showMessage(error.message))));
    form.addEventListener("focusout", forFoodField(() => this.showChoices([])));
    form.addEventListener("keydown", forFoodField((field, event) => this.handleKey(field, event)));
  }

  /** Keeps the first entry of each name, so that a recent food's grams are the participant's own. */
  addFoods(foods) {
    for (const food of foods) if (!this.findFood(food.name)) this.foodsByName.set(food.name.toLowerCase(), food);
  }

  findFood(name) {
    return this.foodsByName.get(name.trim().toLowerCase());
  }

  async updateChoices(field) {
    const query = field.value;
    this.pendingQuery = query;
    let foods = this.defaultFoods;
    if (query.trim()) {
      const url = new URL(addParameters(this.url, { query }));
      for (const food of this.recentFoods) url.searchParams.append("recent", food.name);
      ({ foods } = await sendRequest(url));
      this.addFoods(foods);
      field.form?.dispatchEvent(new Event("change"));
    }
    if (field.value !== query || this.pendingQuery !== query) return;
    this.pendingQuery = null;
    if (document.activeElement === field) this.showChoices(foods, field, query.trim() ? 0 : -1);
  }

  showChoices(foods, field, activeIndex = -1) {
    Object.assign(this, { choices: foods, activeIndex });
    const options = foods.map((food, index) => {
      const option = Object.assign(document.createElement("li"), { role: "option", ariaSelected: index === activeIndex });
      option.append(`${food.name} `, Object.assign(document.createElement("small"), { className: "soft", textContent: food.description }));
      option.onmousedown = (event) => {
        event.preventDefault();
        this.chooseFood(field, food);
      };
      return option;
    });
    this.list.replaceChildren(...options);
    if (this.list.isConnected) this.list.togglePopover(foods.length > 0);
    if (!foods.length) return;
    const { left, top, bottom } = field.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = this.list;
    this.list.style.left = `${Math.max(0, Math.min(left, innerWidth - width))}px`;
    this.list.style.top = `${bottom + height < innerHeight ? bottom : Math.max(0, top - height)}px`;
  }

  handleKey(field, event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const isChoosing = event.key === "Enter" || (event.key === "Tab" && !event.shiftKey);
    const isWaiting = this.pendingQuery === field.value;
    if (step && this.choices.length) {
      this.showChoices(this.choices, field, (this.activeIndex + step + this.choices.length) % this.choices.length);
    } else if (isChoosing && (isWaiting || this.activeIndex >= 0)) {
      runTask(async () => {
        if (isWaiting) await this.updateChoices(field);
        if (!this.choices.length) throw new RequestError(`No food is like “${field.value}”.`);
        this.chooseFood(field, this.choices[this.activeIndex]);
      }, "");
    } else {
      return;
    }
    event.preventDefault();
  }

  chooseFood(field, food) {
    field.value = food.name;
    this.pendingQuery = null;
    this.showChoices([]);
    this.onChoose(field);
  }
}
