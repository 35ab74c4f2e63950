from normcheck._core.output_files import encoded, is_stream, mode_of, replacing, write_text, writing

__all__ = ["encoded", "is_stream", "mode_of", "replacing", "write_text", "writing"]
