// timeline.html defines `duration`, the length of the axis, and `videoDuration`, null if unknown.
const TICK_STEPS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];
const MIN_TICK_PIXELS = 70;
// A duration that was derived from features is exact only to about one feature vector.
const DURATION_TOLERANCE_SECONDS = Math.max(2, duration / 500);

const getElement = (id) => document.getElementById(id);
const [filePicker, videoError, chart, lanes, axis, playhead, zoom, minScore] =
  ["filePicker", "videoError", "chart", "lanes", "axis", "playhead", "zoom", "minScore"].map(getElement);
const video = document.querySelector("video");
// Button i and row i show the same segment.
const buttons = [...document.querySelectorAll("button")], rows = [...document.querySelectorAll("tbody tr")];
let selectedElements = [], playingSegment = null, chosenFileName = "", centerSeconds = 0;

function formatTime(seconds) {
  const total = Math.round(seconds), hours = Math.floor(total / 3600), minutes = Math.floor(total / 60) % 60;
  const padDigits = (value) => String(value).padStart(2, "0");
  return `${hours ? `${hours}:${padDigits(minutes)}` : minutes}:${padDigits(total % 60)}`;
}

// The video file.

const embedded = atob(getElement("embedded").textContent);
if (embedded) {
  const bytes = new Uint8Array(embedded.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = embedded.charCodeAt(i);
  video.src = URL.createObjectURL(new Blob([bytes], { type: "video/mp4" }));
}
video.onerror = () => {
  filePicker.hidden = false;
  videoError.textContent = `This browser cannot play ${chosenFileName || "the page's video"}. Choose another file.`;
};
if (video.error) video.onerror();

filePicker.onchange = ({ target: { files: [file] } }) => {
  if (!file) return;
  URL.revokeObjectURL(video.src);
  [chosenFileName, playingSegment, videoError.textContent] = [file.name, null, ""];
  video.src = URL.createObjectURL(file);
};
video.onloadedmetadata = () => {
  if (!chosenFileName || !Number.isFinite(video.duration)) return;
  const difference = videoDuration ? Math.abs(videoDuration - video.duration) : duration - video.duration;
  if (difference <= DURATION_TOLERANCE_SECONDS) return;
  const expected = videoDuration ? `these results are for a video of ${formatTime(videoDuration)}`
                                 : `the last segment ends at ${formatTime(duration)}`;
  videoError.textContent = `${chosenFileName} lasts ${formatTime(video.duration)}, but ${expected}. Choose another file.`;
};

// Zoom. The chart scrolls horizontally, beside any labels.

const getLabelWidth = () => axis.offsetLeft;
const getViewportWidth = () => chart.clientWidth - getLabelWidth();
const getPixelsPerSecond = () => axis.getBoundingClientRect().width / duration;
const getVisibleRange = () => [0, getViewportWidth()].map((x) => (chart.scrollLeft + x) / getPixelsPerSecond());

function isVisible(seconds) {
  const [start, end] = getVisibleRange();
  return start <= seconds && seconds <= end;
}

function centerChart(seconds) {
  centerSeconds = seconds;
  chart.scrollLeft = seconds * getPixelsPerSecond() - getViewportWidth() / 2;
}

function drawTicks() {
  if (!axis.clientWidth) return;  // The chart is hidden in print.
  const [start, end] = getVisibleRange(), minStep = MIN_TICK_PIXELS / getPixelsPerSecond();
  const step = TICK_STEPS_SECONDS.find((value) => value >= minStep) ?? 3600 * Math.ceil(minStep / 3600);
  axis.replaceChildren();
  for (let time = step * Math.floor(start / step); time <= Math.min(end, duration - minStep / 2); time += step) {
    const tick = axis.appendChild(document.createElement("span"));
    tick.textContent = formatTime(time);
    tick.style.left = `${100 * time / duration}%`;
  }
}

function applyZoom() {
  const factor = 2 ** zoom.valueAsNumber, center = isVisible(video.currentTime) ? video.currentTime : centerSeconds;
  lanes.style.width = `calc(${factor} * (100% - var(--label-width)) + var(--label-width))`;
  getElement("zoomValue").value = `${Number(factor.toFixed(1))}×`;
  centerChart(center);
  drawTicks();
}

// The score threshold.

function applyMinScore() {
  const threshold = minScore.valueAsNumber, visibleLanes = new Set();
  let scoredCount = 0, visibleCount = 0;
  buttons.forEach((button, index) => {
    const { score, lane } = button.dataset, hidden = Number(score) < threshold - 1e-9;
    if (button.hidden !== hidden) button.hidden = rows[index].hidden = hidden;
    if (!hidden) visibleLanes.add(Number(lane));
    if (score) [scoredCount, visibleCount] = [scoredCount + 1, visibleCount + !hidden];
  });
  document.querySelectorAll(".lane").forEach((lane, index) => { lane.hidden = !visibleLanes.has(index); });
  getElement("minScoreValue").value = `${threshold.toFixed(2)} (${visibleCount} of ${scoredCount})`;
  document.querySelector("caption").textContent = `${visibleCount} of ${scoredCount} events score at least ${threshold.toFixed(2)}.`;
}

// Playback.

function playSegment(index) {
  const button = buttons[index], start = Number(button.dataset.start);
  for (const element of selectedElements) element.removeAttribute("aria-current");
  selectedElements = [button, rows[index]];
  for (const element of selectedElements) element.setAttribute("aria-current", "true");
  getElement("status").textContent = button.title;
  playingSegment = { start, end: Number(button.dataset.end) };
  if (!isVisible(start)) centerChart(start);
  if (start >= video.duration) return video.pause();  // play() would restart from 0:00.
  video.currentTime = start;
  video.play().catch(() => {});  // The promise rejects if pause() is called first.
  updatePlayhead();
}

function updatePlayhead() {
  if (playingSegment && !video.seeking && video.currentTime >= playingSegment.end) {
    video.pause();
    video.currentTime = playingSegment.end;
    playingSegment = null;
  }
  playhead.style.left = `${100 * video.currentTime / duration}%`;
}

video.onseeking = () => {
  // Seeking outside the segment cancels the automatic pause at its end.
  const time = video.currentTime;
  if (playingSegment && (time < playingSegment.start - 0.1 || time > playingSegment.end)) playingSegment = null;
  if (!isVisible(time)) centerChart(time);
};
// timeupdate alone is up to a quarter of a second late, and a hidden tab has no animation frames.
video.ontimeupdate = updatePlayhead;
video.onplay = function onAnimationFrame() {
  updatePlayhead();
  if (!video.paused) requestAnimationFrame(onAnimationFrame);
};

buttons.forEach((button, index) => { button.onclick = rows[index].onclick = () => playSegment(index); });
axis.onclick = (event) => {
  video.currentTime = (event.clientX - axis.getBoundingClientRect().left) / getPixelsPerSecond();
  updatePlayhead();
};
chart.onscroll = () => {
  const [start, end] = getVisibleRange();
  centerSeconds = (start + end) / 2;
  drawTicks();
};
new ResizeObserver(() => {
  centerChart(centerSeconds);
  drawTicks();
}).observe(chart);
(zoom.oninput = applyZoom)();
if (minScore) (minScore.oninput = applyMinScore)();
