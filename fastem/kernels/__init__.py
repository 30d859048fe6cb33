"""All compiled code. Nothing is compiled before its first use."""
