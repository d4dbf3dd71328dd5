#include "hub/http.hpp"

#include "hub/names.hpp"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <exception>

namespace troupe::train::hub {
namespace {

using CurlText = std::unique_ptr<char, void (*)(void*)>;
using CurlUrl = std::unique_ptr<CURLU, void (*)(CURLU*)>;

CURL* new_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) throw InternalError{"libcurl cannot start"};
  return curl;
}

template <class Value>
void set_option(CURL* curl, CURLoption option, Value value) {
  if (const CURLcode code = curl_easy_setopt(curl, option, value); code != CURLE_OK) {
    throw InternalError{
        fmt::format("libcurl refuses option {}: {}", static_cast<int>(option), curl_easy_strerror(code))};
  }
}

std::string part_of(const CurlUrl& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url.get(), part, &text, flags) != CURLUE_OK) return "";
  return CurlText{text, &curl_free}.get();
}

/// Where a redirect leads. Throws IoError unless that is an HTTP or HTTPS URL, or if it drops HTTPS.
std::string redirect_target(const std::string& from, const std::string& location) {
  const CurlUrl url{curl_url(), &curl_url_cleanup};
  const bool parsed = !location.empty() &&
                      curl_url_set(url.get(), CURLUPART_URL, from.c_str(), 0) == CURLUE_OK &&
                      curl_url_set(url.get(), CURLUPART_URL, location.c_str(), 0) == CURLUE_OK;
  std::string target = parsed ? part_of(url, CURLUPART_URL) : "";
  const std::string source = origin_of(from).value();
  const auto origin = origin_of(target);
  if (!origin) throw IoError{source + " redirects to something that is not an HTTP or HTTPS URL"};
  if (source.starts_with("https:") && !origin->starts_with("https:"))
    throw IoError{fmt::format("{} redirects to {}, which is not encrypted", source, *origin)};
  return target;
}

/// One request and its response, as libcurl's callbacks see them. No exception may pass through libcurl, so
/// a callback that throws ends the transfer and leaves the exception here.
class Transfer {
 public:
  Transfer(CURL* curl, const HttpRequest& request, Listener listener, std::string origin)
      : curl_{curl}, request_{&request}, listener_{listener}, origin_{std::move(origin)} {}

  HttpResponse perform() {
    set_option(curl_, CURLOPT_ERRORBUFFER, message_.data());
    set_option(curl_, CURLOPT_HEADERFUNCTION, &receive<&Transfer::take_header>);
    set_option(curl_, CURLOPT_HEADERDATA, this);
    set_option(curl_, CURLOPT_WRITEFUNCTION, &receive<&Transfer::take_body>);
    set_option(curl_, CURLOPT_WRITEDATA, this);
    set_option(curl_, CURLOPT_XFERINFOFUNCTION, &tick);
    set_option(curl_, CURLOPT_XFERINFODATA, this);
    set_option(curl_, CURLOPT_NOPROGRESS, 0L);
    const CURLcode code = curl_easy_perform(curl_);
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &response_.status);
    curl_easy_reset(curl_);  // It must not point at this object any longer.
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK && !body_dropped_) throw_for(code);
    return response_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t most_unused_bytes = 1U << 20U;

  template <void (Transfer::*Take)(std::string_view)>
  static std::size_t receive(const char* data, std::size_t size, std::size_t count, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    try {
      (self.*Take)({data, size * count});
    } catch (...) {
      self.failure_ = std::current_exception();
    }
    self.last_heard_ = Clock::now();
    return self.failure_ || self.body_dropped_ ? CURL_WRITEFUNC_ERROR : size * count;
  }

  /// libcurl calls this about once a second while nothing arrives.
  static int tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Transfer*>(context);
    try {
      if (!self.failure_) self.check_stop_and_timeout();
    } catch (...) {
      self.failure_ = std::current_exception();
    }
    return self.failure_ ? 1 : 0;
  }

  void check_stop_and_timeout() const {
    listener_.check_stop();
    if (Clock::now() - last_heard_ <= request_->longest_silence) return;
    throw TransientError{fmt::format("{} sent nothing for {:g} s", origin_,
                                     std::chrono::duration<double>{request_->longest_silence}.count())};
  }

  void take_header(std::string_view line) {
    unused_bytes_ += line.size();
    if (unused_bytes_ > most_unused_bytes) throw IoError{origin_ + " sends more than 1 MiB of headers"};
    if (line.starts_with("HTTP/")) {
      response_.headers.clear();  // Those of an interim response.
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      response_.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    }
  }

  void take_body(std::string_view piece) {
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &response_.status);
    if (response_.succeeded()) {
      if (!piece.empty()) request_->on_body(response_, piece);
      return;
    }
    // The page of an error or redirect is read only so that the connection can be used again.
    unused_bytes_ += piece.size();
    body_dropped_ = unused_bytes_ > most_unused_bytes;
  }

  [[noreturn]] void throw_for(CURLcode code) const {
    const std::string reason = printable(message_[0] != '\0' ? message_.data() : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
      throw IoError{
          fmt::format("the certificate of {} cannot be verified ({}); SSL_CERT_FILE names the file of "
                      "trusted authorities",
                      origin_, reason)};
    }
    throw TransientError{fmt::format("the connection to {} failed ({})", origin_, reason)};
  }

  CURL* curl_;
  const HttpRequest* request_;
  Listener listener_;
  std::string origin_;
  HttpResponse response_;
  Clock::time_point last_heard_ = Clock::now();
  std::size_t unused_bytes_ = 0;
  bool body_dropped_ = false;
  std::exception_ptr failure_;
  std::array<char, CURL_ERROR_SIZE> message_{};
};

}  // namespace

HttpClient::HttpClient(const HubSettings& settings, Listener listener)
    : settings_{&settings}, listener_{listener}, curl_{new_curl(), &curl_easy_cleanup} {}

HttpResponse HttpClient::send(const HttpRequest& request) {
  constexpr int most_redirects = 10;
  std::string url = request.url;
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    listener_.check_stop();
    HttpResponse response = send_to(url, request);
    if (response.status / 100 != 3 || (request.on_redirect && !request.on_redirect(response)))
      return response;
    url = redirect_target(url, response.header("location"));
  }
  throw IoError{
      fmt::format("{} redirects more than {} times", origin_of(request.url).value(), most_redirects)};
}

HttpResponse HttpClient::send_to(const std::string& url, const HttpRequest& request) {
  CURL* curl = curl_.get();
  const std::string origin = origin_of(url).value();
  set_option(curl, CURLOPT_URL, url.c_str());
  set_option(curl, CURLOPT_USERAGENT, "troupe");
  set_option(curl, CURLOPT_NOSIGNAL, 1L);
  set_option(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set_option(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  set_option(curl, CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(request.longest_silence.count()));
  set_option(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(request.longest_time.count()));
  set_option(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  set_option(curl, CURLOPT_ACCEPT_ENCODING, "identity");  // Sizes and ranges must count the file's own bytes.
  if (request.first_byte != 0)
    set_option(curl, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  if (!settings_->ca_file.empty() || !settings_->ca_folder.empty()) {
    // As in Python, these replace the system's authorities.
    set_option(curl, CURLOPT_CAINFO, settings_->ca_file.empty() ? nullptr : settings_->ca_file.c_str());
    set_option(curl, CURLOPT_CAPATH, settings_->ca_folder.empty() ? nullptr : settings_->ca_folder.c_str());
  }

  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{nullptr, &curl_slist_free_all};
  if (!settings_->token.empty() && origin == origin_of(settings_->endpoint))  // HUB-1
    headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + settings_->token).c_str()));
  set_option(curl, CURLOPT_HTTPHEADER, headers.get());
  return Transfer{curl, request, listener_, origin}.perform();
}

std::optional<std::string> origin_of(const std::string& url) {
  const CurlUrl parsed{curl_url(), &curl_url_cleanup};
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const std::string scheme = part_of(parsed, CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  const std::string port = part_of(parsed, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return scheme + "://" + lower_case(part_of(parsed, CURLUPART_HOST)) + (port.empty() ? "" : ":" + port);
}

std::string url_encoded(std::string_view text) {
  const CurlText encoded{curl_easy_escape(nullptr, std::string{text}.c_str(), 0), &curl_free};
  if (!encoded) throw std::bad_alloc{};
  return encoded.get();
}

std::string lower_case(std::string_view text) {
  std::string result{text};
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::optional<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return count;
}

}  // namespace troupe::train::hub
