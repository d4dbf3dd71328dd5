#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>

#include "commands.hpp"
#include "head_client.hpp"

namespace troupe::cli {

/// The command line of a subcommand that acts on one actor.
struct OneActor {
  OneActor(const std::string& command, const std::string& description) : parser{command, description} {
    const bool takes_id = command.starts_with("actor");
    parser
        .required(takes_id ? "NAME_OR_ID" : "NAME", name,
                  takes_id ? "The actor's name, or its id from `troupe list actors`" : "The actor's name")
        .optional("--namespace", name_space, "Its namespace, if it has one");
  }

  [[nodiscard]] std::string query() const {
    return fmt::format("?name={}&namespace={}", url_part(name), url_part(name_space.value_or("")));
  }

  Options parser;
  HeadFlags head{parser};
  std::string name;
  std::optional<std::string> name_space;
};

}  // namespace troupe::cli
