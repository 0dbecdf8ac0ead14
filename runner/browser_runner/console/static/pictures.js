// JPEGs from a sandbox. The runner has checked their size, and they are only ever drawn on a canvas.

import { call } from "./api.js";
import { fill, h } from "./dom.js";

const SMALL_WIDTH = 400;

// Null if it is damaged.
export function decode(jpeg) {
  const bytes = Uint8Array.from(atob(jpeg), (character) => character.charCodeAt(0));
  return createImageBitmap(new Blob([bytes], { type: "image/jpeg" })).catch(() => null);
}

// A recorded picture. It is fetched once it is on the screen, and a press makes it larger.
export function picture(runId, seq) {
  const canvas = h("canvas", { width: 16, height: 9 });
  const element = h("button.picture", { "aria-label": "Picture of the page", click: () => draw(!isLarge) }, canvas);
  let isLarge;

  async function draw(large) {
    element.setAttribute("aria-expanded", (isLarge = large));
    const image = await call("GET", `runs/${runId}/pictures/${seq}`).then(({ jpeg }) => decode(jpeg), () => null);
    if (!image) return fill(element, "The picture cannot be shown.");
    const scale = isLarge ? 1 : Math.min(1, SMALL_WIDTH / Math.max(image.width, image.height));
    Object.assign(canvas, { width: image.width * scale, height: image.height * scale });
    Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(image, 0, 0, canvas.width, canvas.height);
    fill(element, canvas);
    image.close();
  }

  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    draw(false);
  });
  observer.observe(element);
  return element;
}
