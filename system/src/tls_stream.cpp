#include "system/tls_stream.hpp"

#include <troupe/runtime/error.hpp>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "system/crypto.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t record_bytes = SSL3_RT_MAX_PLAIN_LENGTH;
constexpr const char* cipher_name = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> cipher_id{0x13, 0x01};
constexpr std::array<unsigned char, 6> key_identity{'t', 'r', 'o', 'u', 'p', 'e'};

/// OpenSSL tears itself down during `exit`, while other threads and later destructors may still use a stream.
/// Each use holds one of these, and the teardown waits for it.
class OpenSslUse {
 public:
  OpenSslUse() {
    // OpenSSL's own exit handler is registered first, so it runs second.
    static const bool began_in_time = OPENSSL_init_ssl(0, nullptr) == 1 && std::atexit(&await_last_use) == 0;
    first_process();
    ++uses;
    allowed_ = began_in_time && !exiting;
  }
  OpenSslUse(const OpenSslUse&) = delete;
  OpenSslUse& operator=(const OpenSslUse&) = delete;
  ~OpenSslUse() { --uses; }

  [[nodiscard]] bool is_allowed() const { return allowed_; }
  void check() const {
    if (!allowed_)
      throw Disconnected{"OpenSSL cannot be used: it has failed to start, or the process is exiting"};
  }

 private:
  static pid_t first_process() {
    static const pid_t first = getpid();
    return first;
  }

  static void await_last_use() {
    exiting = true;
    while (uses > 0 && getpid() == first_process()) sched_yield();  // A fork has none of those threads.
  }

  static inline std::atomic<int> uses = 0;
  static inline std::atomic<bool> exiting = false;
  bool allowed_ = false;
};

std::string take_openssl_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "the other end has closed the stream";
}

void check_setup(bool worked) {
  if (!worked) throw InternalError{"OpenSSL cannot set up TLS 1.3: " + take_openssl_reason()};
}

/// What OpenSSL reads and writes during one call. Its own memory BIO would copy each byte once more, and keep
/// the largest buffer that it ever needed.
struct CallBuffers {
  std::string_view incoming;
  std::string* outgoing = nullptr;
};

int read_incoming(BIO* bio, char* into, std::size_t room, std::size_t* count) {
  std::string_view& incoming = static_cast<CallBuffers*>(BIO_get_data(bio))->incoming;
  BIO_clear_retry_flags(bio);
  *count = incoming.copy(into, room);
  incoming.remove_prefix(*count);
  if (*count > 0) return 1;
  BIO_set_retry_read(bio);
  return 0;
}

int write_outgoing(BIO* bio, const char* bytes, std::size_t size, std::size_t* count) try {
  static_cast<CallBuffers*>(BIO_get_data(bio))->outgoing->append(bytes, size);
  *count = size;
  return 1;
} catch (const std::bad_alloc&) {
  return 0;
}

long control_buffers(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

const BIO_METHOD* call_buffers_method() {
  static const BIO_METHOD* const shared = [] {
    BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "troupe");
    check_setup(method != nullptr && BIO_meth_set_read_ex(method, read_incoming) == 1 &&
                BIO_meth_set_write_ex(method, write_outgoing) == 1 &&
                BIO_meth_set_ctrl(method, control_buffers) == 1);
    return method;
  }();
  return shared;
}

/// OpenSSL takes a pre-shared key in the form of a session, and owns the copy that it is given.
int copy_key_session(SSL* ssl, SSL_SESSION** session) {
  *session = SSL_SESSION_dup(static_cast<const SSL_SESSION*>(SSL_get_app_data(ssl)));
  return *session != nullptr ? 1 : 0;
}

int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
              SSL_SESSION** session) {
  *identity = key_identity.data();
  *size = key_identity.size();
  return copy_key_session(ssl, session);
}

int find_key(SSL* ssl, const unsigned char* /*identity*/, std::size_t /*size*/, SSL_SESSION** session) {
  return copy_key_session(ssl, session);
}

/// It lasts as long as the process, since threads may use it during exit.
SSL_CTX* shared_tls_context() {
  static SSL_CTX* const shared = [] {
    SSL_CTX* context = SSL_CTX_new(TLS_method());
    check_setup(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_ciphersuites(context, cipher_name) == 1 &&
                SSL_CTX_set_num_tickets(context, 0) == 1);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    return context;
  }();
  return shared;
}

int refuse_certificate(int /*verified*/, X509_STORE_CTX* /*chain*/) { return 0; }

}  // namespace

class TlsStream::Engine {
 public:
  Engine(Role role, std::string_view key, std::uint64_t records_per_key) : records_per_key_{records_per_key} {
    check_setup(ssl_ && key_session_);
    const std::string secret = sha256(key);
    const auto* secret_bytes = reinterpret_cast<const unsigned char*>(secret.data());
    check_setup(SSL_SESSION_set1_master_key(key_session_.get(), secret_bytes, secret.size()) == 1 &&
                SSL_SESSION_set_cipher(key_session_.get(), SSL_CIPHER_find(ssl(), cipher_id.data())) == 1 &&
                SSL_SESSION_set_protocol_version(key_session_.get(), TLS1_3_VERSION) == 1 &&
                SSL_set_app_data(ssl(), key_session_.get()) == 1);
    BIO* bio = BIO_new(call_buffers_method());
    check_setup(bio != nullptr);
    BIO_set_data(bio, &buffers_);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl(), bio, bio);
    if (role == Role::Server) {
      SSL_set_accept_state(ssl());
    } else {
      // Otherwise a server without the key could pass over it, and show any certificate.
      SSL_set_verify(ssl(), SSL_VERIFY_PEER, refuse_certificate);
      SSL_set_connect_state(ssl());
    }
  }

  [[nodiscard]] bool is_established() const { return established_; }

  void send(std::string_view plaintext, std::string& outgoing) {
    begin_call({}, outgoing);
    if (handshake()) {
      encrypt(plaintext);
    } else {
      waiting_ += plaintext;
    }
  }

  void receive(std::string_view incoming, std::string& plaintext, std::string& outgoing) {
    begin_call(incoming, outgoing);
    if (!handshake()) return;
    while (!buffers_.incoming.empty()) {
      // Peeking decrypts a record, so that it can be read straight into place. The stack may be small.
      char first = 0;
      if (!succeeded(SSL_peek(ssl(), &first, 1))) continue;
      const int count = SSL_pending(ssl());
      const std::size_t start = plaintext.size();
      plaintext.resize(start + static_cast<std::size_t>(count));
      if (SSL_read(ssl(), &plaintext[start], count) != count) fail();
    }
  }

 private:
  [[nodiscard]] SSL* ssl() const { return ssl_.get(); }

  void begin_call(std::string_view incoming, std::string& outgoing) {
    if (!failure_.empty()) throw InvalidData{failure_};
    buffers_ = {incoming, &outgoing};
    ERR_clear_error();  // SSL_get_error would take another library's error for this stream's.
  }

  /// False if OpenSSL needs more input.
  bool succeeded(int result) {
    if (result > 0) return true;
    if (SSL_get_error(ssl(), result) == SSL_ERROR_WANT_READ && buffers_.incoming.empty()) return false;
    fail();
  }

  [[noreturn]] void fail() {
    failure_ = (established_ ? "a TLS connection has failed: " : "the TLS handshake has failed: ") +
               take_openssl_reason();
    throw InvalidData{failure_};
  }

  bool handshake() {
    if (established_) return true;
    if (!succeeded(SSL_do_handshake(ssl()))) return false;
    established_ = true;
    encrypt(std::exchange(waiting_, {}));
    return true;
  }

  void encrypt(std::string_view plaintext) {
    for (std::size_t done = 0; done < plaintext.size(); done += record_bytes) {
      // While a message of TLS's own is arriving, OpenSSL cannot change keys. The next record tries again.
      if (records_ >= records_per_key_ && SSL_is_init_finished(ssl()) == 1) {
        if (SSL_key_update(ssl(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) fail();
        records_ = 0;
      }
      ++records_;
      const std::string_view record = plaintext.substr(done, record_bytes);
      if (SSL_write(ssl(), record.data(), static_cast<int>(record.size())) <= 0) fail();
    }
  }

  CallBuffers buffers_;
  std::unique_ptr<SSL_SESSION, void (*)(SSL_SESSION*)> key_session_{SSL_SESSION_new(), SSL_SESSION_free};
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_{SSL_new(shared_tls_context()), SSL_free};
  std::uint64_t records_per_key_;
  std::uint64_t records_ = 0;
  bool established_ = false;
  std::string waiting_;
  std::string failure_;
};

TlsStream::TlsStream(Role role, std::string_view key, std::uint64_t records_per_key) {
  if (key.empty()) throw InvalidArgument{"a TLS stream's key is empty"};
  const OpenSslUse use;
  use.check();
  engine_ = std::make_unique<Engine>(role, key, records_per_key);
}

TlsStream::TlsStream(TlsStream&& other) noexcept = default;
TlsStream& TlsStream::operator=(TlsStream&& other) noexcept {
  std::swap(engine_, other.engine_);
  return *this;
}

TlsStream::~TlsStream() {
  const OpenSslUse use;
  if (use.is_allowed()) engine_.reset();
  [[maybe_unused]] const Engine* left_to_exit = engine_.release();
}

bool TlsStream::is_established() const { return engine_->is_established(); }

void TlsStream::send(std::string_view plaintext, std::string& outgoing) {
  const OpenSslUse use;
  use.check();
  engine_->send(plaintext, outgoing);
}

void TlsStream::receive(std::string_view incoming, std::string& plaintext, std::string& outgoing) {
  const OpenSslUse use;
  use.check();
  engine_->receive(incoming, plaintext, outgoing);
}

}  // namespace troupe::detail
