target_sources(troupe_train_local PRIVATE
  message_parser.cpp chat.cpp chat_model.cpp chat_style.cpp chat_text.cpp known_templates.cpp python_json.cpp
  saved_template.cpp jinja_scanner.cpp)
