// The search box, which goes through the matching lines of the listings that are in sight.

class Search {
  // `onChange` is called when other lines match than before.
  constructor(box, counter, listings, onChange) {
    Object.assign(this, { box, counter, listings, onChange, hits: [], current: -1 });
    box.addEventListener("input", () => {
      this.update();
      this.step(1);
    });
  }

  // Find the hits again, as the query or the lines have changed.
  update() {
    const query = this.box.value.toLowerCase();
    for (const listing of this.listings) listing.find(query);
    this.hits = this.listings
      .filter(({ pane }) => getComputedStyle(pane).visibility === "visible")
      .flatMap((listing) =>
        positions(listing.lines, ({ text }) => listing.matches(text)).map((x) => [listing, x]),
      );
    this.current = -1;
    this.counter.textContent = query && `${this.hits.length.toLocaleString("en")} found`;
    this.onChange();
  }

  step(direction) {
    if (!this.hits.length) return;
    this.current = stepped(this.current, direction, this.hits.length, this.counter);
    const [listing, position] = this.hits[this.current];
    listing.choose(position);
    listing.revealMatch();
  }

  clear() {
    this.box.value = "";
    this.update();
  }

  // Act on a key in the box, and say whether it was one of the search's.
  press({ key, shiftKey, isComposing }) {
    if (isComposing) return false;
    if (key === "Enter") this.step(shiftKey ? -1 : 1);
    else if (key === "Escape") {
      (this.hits[this.current]?.[0] ?? this.listings[0]).pane.focus();
      this.clear();
    } else return false;
    return true;
  }
}

// The next or the previous of `count` things, round and round, of which -1 is none yet.
function stepped(current, direction, count, counter) {
  const next =
    current < 0 ? (direction > 0 ? 0 : count - 1) : (current + direction + count) % count;
  counter.textContent = `${(next + 1).toLocaleString("en")} of ${count.toLocaleString("en")}`;
  return next;
}
