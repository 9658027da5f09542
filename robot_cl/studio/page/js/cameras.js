// Unpacks a packet of pictures, and paints them all at the same moment.

import { h, refill, styled } from "./dom.js";

const LENGTHS_BYTES = 8;
const SMALL_PIXELS = 128 * 128;

/** Returns the packet's JSON, with an `image` in each of its `pictures`. */
export async function unpack(packet) {
  const length = new DataView(packet).getUint32(0);
  const frame = JSON.parse(new TextDecoder().decode(new Uint8Array(packet, LENGTHS_BYTES, length)));
  let end = LENGTHS_BYTES + length;
  const decoding = frame.pictures.map(async (picture) => {
    const bytes = new Uint8Array(packet, end, picture.bytes);
    end += picture.bytes;
    picture.image = await createImageBitmap(new Blob([bytes]));
  });
  await Promise.all(decoding);
  return frame;
}

export function paint(container, pictures) {
  const shapes = pictures.map(({ name, image }) => [name, image.width, image.height]);
  refill(container, shapes, () => shapes.map((shape) => figure(...shape)));
  container.querySelectorAll("canvas").forEach((canvas, index) => {
    canvas.getContext("2d", { alpha: false }).drawImage(pictures[index].image, 0, 0);
    pictures[index].image.close();
  });
}

function figure(name, width, height) {
  const canvas = h(width * height <= SMALL_PIXELS ? "canvas.small" : "canvas", { width, height });
  const caption = name !== null && h("figcaption", {}, name);
  return styled(h("figure", {}, canvas, caption), { "--aspect": width / height });
}
