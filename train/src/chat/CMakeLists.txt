target_sources(troupe_train_local PRIVATE
  chat.cpp chat_model.cpp chat_style.cpp chat_text.cpp chat_writer.cpp inst_writer.cpp jinja_scanner.cpp
  known_templates.cpp llama31_writer.cpp message_parser.cpp python_json.cpp qwen_writer.cpp saved_template.cpp)
