-- For wrk with one connection a thread, so that each answer can be checked against its own request.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
  thread:set("client", #threads)
end

function init()
  sent, right, wrong = 0, 0, 0
end

-- The model of examples/service.
local function score(text)
  local sum = 0
  for i = 2, #text do
    sum = sum + (text:byte(i - 1) * 256 + text:byte(i)) * 7919 % 201 - 100
  end
  return sum
end

function request()
  sent = sent + 1
  local text = "request-" .. sent .. "-of-client-" .. client
  expected = score(text) .. "\n"
  return wrk.format("GET", "/score?text=" .. text)
end

function response(status, _, body)
  if status == 200 and body == expected then right = right + 1 else wrong = wrong + 1 end
end

function done(summary, latency)
  local all_right, all_wrong = 0, 0
  for _, thread in ipairs(threads) do
    all_right = all_right + thread:get("right")
    all_wrong = all_wrong + thread:get("wrong")
  end
  local errors = summary.errors
  print(string.format("result: right=%d wrong=%d unanswered=%d per_s=%.0f p50_ms=%.2f p99_ms=%.2f max_ms=%.1f",
    all_right, all_wrong, errors.connect + errors.read + errors.write + errors.timeout,
    summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, latency.max / 1e3))
end
