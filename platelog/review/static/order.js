// The page that orders meals. The cards are shuffled: `data-place` is a meal's index in the ordering, 0 for the pivot.
function initializeOrderingForm(form) {
  const cards = findElements("[data-place]", form);
  const sortedCards = cards.toSorted((first, second) => first.dataset.place - second.dataset.place);
  const listMeals = (selectedCards) => selectedCards.map(({ dataset }) => [dataset.participant, dataset.frame]);
  const skipCards = (selectedCards) => runTask(() => postEdit(form.dataset.skip, { meals: listMeals(selectedCards) }));
  let activeIndex = 0;

  /** Selects the card that the next typed rank applies to. */
  function activateCard(requestedIndex) {
    activeIndex = requestedIndex % cards.length;
    cards.forEach((card, index) => card.classList.toggle("turn", index === activeIndex));
  }

  form.onclick = ({ target }) => {
    const card = target.closest("[data-place]");
    if (target.matches("[type=radio]")) activateCard(cards.indexOf(card) + 1);
    else if (target.matches(".skip")) skipCards([card]);
    else if (target.closest("#skip")) skipCards(sortedCards.slice(1));
  };
  for (const rank of "1234") pageHooks.shortcuts[rank] = () => findElement(`[value="${rank}"]`, cards[activeIndex]).click();
  form.onsubmit = (event) => {
    event.preventDefault();
    const ranks = sortedCards.map((card) => Number(findElement(":checked", card).value));
    runTask(() => postEdit(form.action, { meals: listMeals(sortedCards), ranks }));
  };
  activateCard(0);
}

if (findElement("#order")) initializeOrderingForm(findElement("#order"));
