"""The calls to cuSOLVER, cuBLAS and cuBLASLt, and the safeguards around them."""
