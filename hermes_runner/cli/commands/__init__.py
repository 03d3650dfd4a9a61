"""Run the tools that LLM agents call in confined worker processes.

\b
Example:
  hermes run --toolset text_processing --isolate --call word_count --args '{"text": "a b"}'
"""
