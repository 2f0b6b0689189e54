// A window on a drawing, which is moved by dragging and by the wheel, and zoomed about a point.

const MOST_ZOOM = 3;
// Text is too small to read below this.
const READABLE_ZOOM = 0.8;
// A press that moves less is a click.
const LEAST_DRAG = 4;

const clamped = (number, least, most) => Math.min(Math.max(number, least), most);

class Viewport {
  // `layer` is the SVG group that holds the drawing. `x` and `y` are where its corner is in `pane`.
  constructor(pane, layer) {
    Object.assign(this, { pane, layer, x: 0, y: 0, zoom: 1, size: { width: 1, height: 1 } });
    pane.addEventListener("pointerdown", (event) => {
      Object.assign(this, { held: event, dragged: 0 });
    });
    addEventListener("pointerup", () => (this.held = null));
    addEventListener("pointermove", (event) => {
      if (event.pointerId !== this.held?.pointerId || event.buttons !== 1) return;
      const [right, down] = [event.clientX - this.held.clientX, event.clientY - this.held.clientY];
      Object.assign(this, { held: event, dragged: this.dragged + Math.hypot(right, down) });
      this.moveBy(right, down);
    });
    pane.addEventListener("wheel", (event) => this.roll(event), { passive: false });
  }

  get wasDragged() {
    return this.dragged > LEAST_DRAG;
  }

  get middle() {
    return [this.pane.clientWidth / 2, this.pane.clientHeight / 2];
  }

  get fittingZoom() {
    const { pane, size } = this;
    return Math.min(pane.clientWidth / size.width, pane.clientHeight / size.height, 1);
  }

  roll(event) {
    event.preventDefault();
    const { deltaX, deltaY } = event;
    const { left, top } = this.pane.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) {
      this.zoomBy(Math.exp(-deltaY / 300), [event.clientX - left, event.clientY - top]);
    } else if (event.shiftKey) this.moveBy(-deltaX - deltaY, 0);
    else this.moveBy(-deltaX, -deltaY);
  }

  // Where a point of the drawing is in the pane.
  onScreen([x, y]) {
    return [this.x + x * this.zoom, this.y + y * this.zoom];
  }

  isInSight(point) {
    const [x, y] = this.onScreen(point);
    return x >= 0 && y >= 0 && x <= this.pane.clientWidth && y <= this.pane.clientHeight;
  }

  // Bring a point of the drawing to the `place` in the pane.
  pin([x, y], place = this.middle) {
    [this.x, this.y] = [place[0] - x * this.zoom, place[1] - y * this.zoom];
    this.layer.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.zoom})`);
  }

  // As near to the middle as it can come without a blank margin. What fits whole is centred.
  centre(point) {
    const within = (at, length, half) => {
      const reach = half / this.zoom;
      return length <= 2 * reach ? length / 2 : clamped(at, reach, length - reach);
    };
    const { width, height } = this.size;
    this.pin([within(point[0], width, this.middle[0]), within(point[1], height, this.middle[1])]);
  }

  // The drawing cannot be pushed out of the pane.
  moveBy(right, down) {
    const within = (at, length, half) => clamped(at, half / 2 - length * this.zoom, 1.5 * half);
    const [[across, along], { width, height }] = [this.middle, this.size];
    this.pin([0, 0], [within(this.x + right, width, across), within(this.y + down, height, along)]);
  }

  zoomBy(factor, place = this.middle) {
    const point = [(place[0] - this.x) / this.zoom, (place[1] - this.y) / this.zoom];
    this.zoom = clamped(this.zoom * factor, Math.min(this.fittingZoom, 0.25), MOST_ZOOM);
    this.pin(point, place);
  }

  fit() {
    this.zoom = this.fittingZoom;
    this.centre([0, 0]);
  }

  // Show as much around a point as can be read.
  readAt(point) {
    this.zoom = Math.max(this.fittingZoom, READABLE_ZOOM);
    this.centre(point);
  }
}
