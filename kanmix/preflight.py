"""Imported first: turns OpenCV's failure on a server without graphics libraries into advice."""

try:
    import cv2  # noqa: F401
except ImportError as error:
    if ".so" not in str(error):
        raise
    raise ImportError(
        f"OpenCV, which mmcv needs, cannot load a system library ({error}). Either install the libraries:\n"
        "    apt-get install libgl1 libglib2.0-0\n"
        "or replace OpenCV by its headless build:\n"
        "    pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
    ) from None
