"""Images from instruments and drawing programs, which would decode to nearly nothing."""

import io
import json
import struct
from pathlib import Path

import numpy as np
import png
import pytest
import samples
import torch
from conftest import FIXTURES, PLAIN, QUICK, results_of, rows
from PIL import Image
from test_images import COLOUR, GREY, RAMP, difference, saved

from hypmetric import FewShotClassifier
from hypmetric.images.decoding import UnreadableImage, load_image, remarks_on
from hypmetric.images.tone_mapping import ToneMapping

SHARE = RAMP / 255


def tiff(values, white_is_zero=False):
    """Written by hand, since Pillow writes few of these types."""
    height, width, samples_per_pixel = np.atleast_3d(values).shape
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 2 if samples_per_pixel == 3 else 1}
    tags |= {262: 0} if white_is_zero else {}
    tags |= {273: 8, 277: samples_per_pixel, 278: height, 279: values.nbytes, 339: "_uif".index(values.dtype.kind)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (
        struct.pack("<2sHI", b"II", 42, 8 + values.nbytes)
        + values.tobytes()
        + struct.pack("<H", 10)
        + entries
        + bytes(4)
    )


@pytest.mark.parametrize(
    "values",
    [
        *((top * SHARE).astype("<u2") for top in (255, 1023, 4095, 16383)),
        (28_000 + 3000 * SHARE).astype("<u2"),
        (2000 * SHARE - 1000).astype("<i2"),
        (2e9 * SHARE - 1e9).astype("<i4"),
        (4e9 * SHARE).astype("<u4"),
        *((low + span * SHARE).astype("<f4") for low, span in ((280, 30), (-1, 2), (0, 1e-6), (20, 15), (0, 1e30))),
        (280 + 30 * SHARE).astype("<f8"),
    ],
    ids=lambda values: f"{values.dtype} to {values.max():.3g}",
)
def test_deep_values_in_any_unit_give_the_picture(values):
    assert difference(load_image(tiff(values)), GREY).max() <= 3


def test_unknown_values_and_hot_pixels_spoil_nothing_else():
    for low, span in ((0, 1), (280, 30)):
        values = (low + span * SHARE).astype("<f4")
        values[5, :3] = np.nan, np.inf, low + span * (1 if low == 0 else 1e6)
        image = load_image(tiff(values))
        assert np.delete(difference(image, GREY), 5, 0).max() <= 3
        assert image.getpixel((0, 5)) == (0, 0, 0)


def test_twelve_bits_of_colour():
    values, file = (COLOUR / 255 * 4095).round().astype("<u2"), io.BytesIO()
    png.Writer(32, 24, greyscale=False, bitdepth=16).write(file, values.reshape(24, -1).tolist())
    for data in (file.getvalue(), tiff(values)):
        assert difference(load_image(data), COLOUR).max() <= 3
        assert np.asarray(load_image(data, tone_mapping=ToneMapping(1))).max() == 15


def test_deep_images_with_transparency_or_with_0_for_white():
    values, file = np.dstack([COLOUR / 255 * 4095, np.full(RAMP.shape, 4095)]).round().astype("<u2"), io.BytesIO()
    png.Writer(32, 24, greyscale=False, alpha=True, bitdepth=16).write(file, values.reshape(24, -1).tolist())
    assert difference(load_image(file.getvalue()), COLOUR).max() <= 3
    assert difference(load_image(tiff((65535 * (1 - SHARE)).astype("<u2"), white_is_zero=True)), GREY).max() <= 1


def write_plates(root, seed):
    """Thermal images in hundredths of a kelvin, whose classes differ only in level."""
    random = np.random.default_rng(seed)
    for name, celsius in (("warm", 40), ("hot", 90)):
        for number in range(12):
            values = 29_300 + 40 * np.linspace(0, 1, 8) + random.normal(0, 10, (8, 8))
            top, left = random.integers(3, size=2)
            values[top : top + 6, left : left + 6] += 100 * (celsius - 20 + random.normal(0, 2))
            samples.write(Path(root, name, f"{number}.png"), samples.png(values.astype("<u2")))
    return sorted(Path(root).rglob("*.png"))


def test_a_temperature_stays_a_temperature(cli):
    examples, plates = write_plates("examples", 0), write_plates("plates", 1)
    truth = [path.parent.name for path in plates]
    cli("classify", "--support=examples", *PLAIN, "--save=m.pt")
    assert [row["label"] for row in rows(cli("classify", *plates, "--model=m.pt").out)] == truth
    classifier = FewShotClassifier(encoder="identity", image_size=8).fit(map(Image.open, examples), truth)
    assert classifier.predict(map(Image.open, plates)).tolist() == truth
    run = ["--data.root=examples", "--encoder.name=identity", "--encoder.size=8", *QUICK, "--model.controls=[cosine]"]
    cli("run", "folder", *run, "--run_dir=run")
    cli("test", "--ckpt_path=run", "--data.root=plates", "--run_dir=tested")
    assert results_of("tested")["heads"]["adaptive"]["accuracy"] == 100

    cli("export", "m.pt", "--format=pt2")
    about = json.loads(Path("export/model.json").read_text())
    values = np.stack([Image.open(path) for path in plates])
    grey = torch.from_numpy(np.interp(values, about["preprocessing"]["value_range"], (0, 255)).round()).byte()
    probabilities = torch.export.load("export/model.pt2").module()(grey[:, None].repeat(1, 3, 1, 1))[0]
    np.testing.assert_allclose(probabilities, FewShotClassifier.load("m.pt").predict_proba(plates), atol=1e-4)


@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (0, 255)])
def test_strokes_on_transparency_show(ink, ground):
    drawing = np.full((8, 8, 4), ink, np.uint8)
    drawing[:4, :, 3], drawing[4:, :, 3] = 0, 255
    image = load_image(saved(Image.fromarray(drawing), "PNG"))
    assert (image.getpixel((0, 0))[0], image.getpixel((0, 7))[0]) == (ground, ink)


def test_flat_images_and_further_pages_are_named_on_every_run(cli):
    samples.photos(Path("d"), ["a", "b"], 6)
    Image.new("L", (8, 8), 7).save("d/a/flat.png")
    Image.fromarray(RAMP).save("d/b/stack.tif", save_all=True, append_images=[Image.fromarray(RAMP[::-1])])
    assert not difference(load_image(Path("d/b/stack.tif")), GREY).any()
    assert not remarks_on(load_image(Path("d/a/1.png")))
    command = ["classify", "d/a/1.png", "--support=d", "--encoder=identity", "--size=8"]
    run = ["run", "folder", "--data.root=d", "--encoder.name=identity", "--encoder.size=8", *QUICK]
    for said in (cli(*command).err, cli(*command).err, cli(*run, "--model.controls=[cosine]").out):
        assert "tell the encoder nothing: d/a/flat.png" in said
        assert "only the first is used: d/b/stack.tif" in said


def test_a_cut_off_heic_is_unreadable():
    data = (FIXTURES / "ramp.heic").read_bytes()
    with pytest.raises(UnreadableImage, match="cut off"):
        load_image(data[:-10])
    assert load_image(data + b"a maker's own trailer, which is no box").size == (32, 24)


def test_stored_models_keep_their_decoding(cli):
    images, labels = samples.pictures(2, 10)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        samples.write(Path(f"d/{label}/{number}.tif"), tiff(image[..., 0].astype("<u2") // 2))
    old = FIXTURES / "format_1/photos.pt"
    assert "20 of the images are of one colour" in cli("classify", "d", f"--model={old}").err
    run = ["--data.root=d", "--encoder.name=identity", "--encoder.size=8", *QUICK, "--model.controls=[cosine]"]
    cli("run", "folder", *run, "--run_dir=run")
    stored = torch.load("run/checkpoints/best.ckpt")
    for key in ("tones", "value_range"):  # As format 1 has it.
        del stored["task"]["encoder"]["preprocessing"][key]
    torch.save(stored, "blind.ckpt")
    cli("test", "--ckpt_path=blind.ckpt", "--run_dir=blind")
    assert [results_of(name)["heads"]["adaptive"]["accuracy"] for name in ("run", "blind")] == [100, 50]
