"""Compiling a kernel as one piece. This file uses parts of numba that are not public.

numba optimises every function that a kernel calls, down to `max` and `np.empty`, and makes machine code of it. Then it
links it into the caller and does both again. Here only the finished kernel is optimised and made into machine code.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm  # type: ignore[import-untyped]
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags

DEFAULT_FLAGS = Flags().values()


@contextmanager
def in_one_piece(codegen: Any) -> Iterator[None]:
    """Enter it with numba's compiler lock, so that a user's own functions are compiled as ever."""
    if "set_env" in vars(codegen):
        yield
        return
    set_env, collects = codegen.set_env, gc.isenabled()
    codegen._library_class = _Library
    # A function with no machine code of its own has nowhere to keep its Python objects, and a kernel's have none.
    codegen.set_env = lambda name, env: codegen._engine.is_symbol_defined(name) and set_env(name, env)
    # numba compares its options 150,000 times, and would read each through a property every time.
    Flags.values = lambda flags: DEFAULT_FLAGS | flags._values
    # The compiler makes objects by the million, and nearly all live until it is done.
    gc.disable()
    try:
        yield
    finally:
        del codegen._library_class, codegen.set_env, Flags.values
        if collects:
            gc.enable()


class _Library(JITCodeLibrary):
    _is_called_by_python = False

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":
            self._is_called_by_python = True
            # It only unpacks the arguments, which optimising does not speed up.
            for function in module.functions:
                for attribute in () if function.is_declaration else ("noinline", "optnone"):
                    function.attributes.add(attribute)
        if module.name != "cfunc_wrapper":
            super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Without this first pass, some loops take 40 % longer."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions if module.name != "wrapper" else ():
            if not function.is_declaration:
                builder = llvm.create_pass_builder(
                    self._codegen._tm, llvm.create_pipeline_tuning_options(speed_level=1)
                )
                builder.getFunctionPassManager().run(function, builder)

    def finalize(self) -> None:
        if self._is_called_by_python:
            super().finalize()
            return
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalized = True
