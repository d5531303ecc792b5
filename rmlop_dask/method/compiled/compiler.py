"""numba's compiler, with one change: LLVM does not unroll a loop whose length is known only when it runs.

Kernels are made of many short loops. Unrolled, they take a third longer to compile, and run no faster.
"""

from typing import Any

from llvmlite import ir
from numba.core import compiler, compiler_machinery, lowering, typed_passes


class _Lower(lowering.Lower):
    def post_lower(self) -> None:
        super().post_lower()
        hint = self.module.add_metadata([ir.MetaDataString(self.module, "llvm.loop.unroll.runtime.disable")])
        for branch in (block.terminator for block in self.function.blocks):
            if isinstance(branch, ir.Branch):  # LLVM heeds the hint only on those that close a loop
                node = ir.MDValue(self.module, [], str(len(self.module.metadata)))
                node.operands = node, hint  # a loop's node names itself first
                branch.set_metadata("llvm.loop", node)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name, lowering_class = "rmlop_lowering", _Lower


class Compiler(compiler.CompilerBase):
    """The `pipeline_class` of every kernel."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [(_Lowering if p is typed_passes.NativeLowering else p, text) for p, text in pipeline.passes]
        pipeline.finalize()
        return [pipeline]
