"""From IR to LLVM. One lowering serves every target, and it knows no derivative."""
