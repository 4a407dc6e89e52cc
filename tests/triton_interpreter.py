"""Spares Triton's interpreter two chores that take half of its time and change no value."""

import dataclasses
import functools


def speed_up():
    from triton.runtime import interpreter

    # Each sum of indices is done again in 64 bits, for an assertion that only a debug build looks at.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # Each call of a helper function patches all of triton.language again. Once in a launch is enough.
    interpreter._patch_lang = patch_once = functools.cache(interpreter._patch_lang)
    launch = interpreter.GridExecutor.__call__

    def launch_afresh(*arguments, **options):
        patch_once.cache_clear()
        return launch(*arguments, **options)

    interpreter.GridExecutor.__call__ = launch_afresh
