"""One colour for each thing, across the book, from Okabe and Ito's colour-blind-safe palette."""

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, GREY, BLACK = "#56B4E9", "#CC79A7", "#808080", "#000000"
CYCLE = (BLUE, ORANGE, GREEN, VERMILION, SKY, PURPLE, GREY, BLACK)
COLOURS = {
    "both": BLUE,
    "image": BLUE,
    "side": SKY,
    "wrist": ORANGE,
    "declared": GREEN,
    "contact": VERMILION,
    "paper": PURPLE,
    "control": GREY,
    "truth": BLACK,
}
