"""Images that 8-bit RGB cannot hold."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from kanmix import KanmixError
from kanmix.data.bands import measure_bands, preview, read_bands
from kanmix.data.images import check_image, open_image, read_image, read_values, upright_size

CONTIGUOUS = dict(photometric="minisblack", planarconfig="contig")


def values(bands, dtype="uint16", seed=0):
    low = 0 if dtype == "uint8" else 1000
    return np.random.default_rng(seed).uniform(low, low + 120, (20, 24, bands)).astype(dtype)


def tiff(**options):
    return lambda path, pixels: tifffile.imwrite(path, pixels, **options)


def bands_first(**options):
    return lambda path, pixels: tifffile.imwrite(path, pixels.transpose(2, 0, 1), **options)


def png(path, pixels):
    path.write_bytes(imagecodecs.png_encode(pixels))


def netpbm(path, pixels):
    header = f"P{5 if pixels.shape[2] == 1 else 6} 24 20 65535\n"
    path.write_bytes(header.encode() + pixels.astype(">u2").tobytes())


def with_overview(path, pixels):
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, tile=(16, 16), metadata=None, **CONTIGUOUS)
        file.write(pixels[::2, ::2], subfiletype=1, metadata=None, **CONTIGUOUS)


def saved(folder, images, write=png):
    for index, pixels in enumerate(images):
        write(folder / f"{index}.tif", pixels)
    return [str(folder / f"{index}.tif") for index in range(len(images))]


@pytest.mark.parametrize(
    "write, bands, dtype",
    [
        *((png, bands, "uint16") for bands in (1, 2, 3, 4)),
        *((netpbm, bands, "uint16") for bands in (1, 3)),
        *((tiff(), 1, dtype) for dtype in ("int16", "int32", "float16", "float64")),
        (tiff(photometric="rgb"), 3, "float32"),
        (tiff(), 4, "uint8"),
        (tiff(), 13, "uint16"),
        (tiff(**CONTIGUOUS), 3, "uint8"),
        (tiff(**CONTIGUOUS, compression="lzw", byteorder=">"), 200, "uint16"),
        (tiff(photometric="rgb", extrasamples=["unspecified"], bigtiff=True), 4, "uint8"),
        (bands_first(photometric="minisblack", planarconfig="separate"), 13, "uint16"),
        (bands_first(imagej=True, metadata=dict(axes="CYX")), 5, "uint16"),
        (bands_first(ome=True, metadata=dict(axes="CYX")), 2, "uint8"),
        (with_overview, 6, "int16"),
    ],
)
def test_every_value_arrives_and_is_measured(write, bands, dtype, tmp_path):
    images = [values(bands, dtype, seed) for seed in range(3)]
    files = saved(tmp_path, images, write)
    check_image(files[0])
    found = measure_bands(files[:2], files[2:])
    assert upright_size(files[2]) == (24, 20)
    assert np.array_equal(found.read(files[2]), images[2].astype(np.float32))
    trained = np.stack(images[:2]).astype(float)
    np.testing.assert_allclose(
        [found.mean, found.std], [trained.mean((0, 1, 2)), trained.std((0, 1, 2))], 1e-6
    )


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_values_are_upright_as_a_picture_is(suffix, orientation, tmp_path):
    image, file = Image.fromarray(values(1)[..., 0]), tmp_path / f"a.{suffix}"
    image.getexif()[0x0112] = orientation
    image.save(file, exif=image.getexif())
    upright = ImageOps.exif_transpose(image)
    assert np.array_equal(read_values(file)[..., 0], upright) and upright_size(file) == upright.size


@pytest.mark.parametrize("mark, tag", [(np.nan, None), (np.inf, None), (-3.4e38, None), (-9999, "-9999")])
def test_missing_data_is_not_measured_and_becomes_the_mean(mark, tag, tmp_path):
    pixels = values(1, "float32")
    pixels[:5] = mark
    (file,) = saved(tmp_path, [pixels], tiff(extratags=[(42113, "s", 0, tag)] if tag else []))
    bands = measure_bands([file])
    normalised = bands.normalised(bands.read(file))
    assert not normalised[:5].any()
    np.testing.assert_allclose([normalised[5:].mean(), normalised[5:].std()], [0, 1], atol=1e-5)
    assert np.ptp(preview(bands.read(file))) == 255


@pytest.mark.parametrize("write", [png, tiff()])
@pytest.mark.parametrize("alpha", ["cut out", "opaque", "veiled"])
def test_real_transparency_is_no_band(write, alpha, tmp_path):
    for dtype, bands in [("uint8", None), ("uint16", 3)]:
        pixels, opaque = values(4, dtype), np.iinfo(dtype).max
        pixels[..., 3] = opaque // 2 if alpha == "veiled" else opaque
        if alpha == "cut out":
            pixels[:8, :, 3], pixels[8, :, 3] = 0, opaque // 3
        found = measure_bands(saved(tmp_path, [pixels], write))
        assert (found and len(found)) == bands


def slice_by_slice(path, volume):
    for each in volume:
        tifffile.imwrite(path, each, append=True)


def with_pillow(path, volume):
    first, *others = map(Image.fromarray, volume)
    first.save(path, save_all=True, append_images=others)


@pytest.mark.parametrize(
    "write",
    [tiff(), tiff(imagej=True, metadata=dict(axes="ZYX")), tiff(truncate=True), slice_by_slice, with_pillow],
)
def test_a_volume_is_refused(write, tmp_path):
    (file,) = saved(tmp_path, [values(8, "uint8").transpose(2, 0, 1)], write)
    for read in (check_image, upright_size, read_values, lambda path: open_image(path).__enter__()):
        with pytest.raises(KanmixError, match=r"0\.tif: it is a volume of 8 slices"):
            read(file)


def test_a_16_bit_picture_joins_8_bit_ones_only_if_8_bits_can_show_it(tmp_path):
    photo = values(3, "uint8")
    assert measure_bands(saved(tmp_path, [photo, photo.astype("uint16") * 257])) is None
    for odd, form in [(values(1), "1 band of uint16"), (values(1, "float32"), "1 band of float32")]:
        first, second = saved(tmp_path, [photo, odd], tiff())
        with pytest.raises(KanmixError, match=rf"{form}, as .*1\.tif does"):
            measure_bands([first], [second])


def test_a_file_of_another_kind_than_the_models_is_named(tmp_path):
    (file,) = saved(tmp_path, [values(5)], tiff(**CONTIGUOUS))
    for read in (
        read_image,
        lambda path: read_bands(path, 4, "uint16"),
        lambda path: read_bands(path, 5, "int16"),
    ):
        with pytest.raises(KanmixError, match=r"0\.tif holds 5 bands of uint16, and this model takes"):
            read(file)
