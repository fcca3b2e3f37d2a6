-- wrk's script for serving.py. It sends a file's lines in turn, each a route and a body, with an optional mean pause in ms.
local requests, turn = {}, 0

function init(args)
  for line in io.lines(args[1]) do
    local route, body = line:match("^(%S+) (.*)$")
    requests[#requests + 1] = wrk.format("POST", route, { ["Content-Type"] = "application/json" }, body)
  end
  if args[2] then
    delay = function() return math.random(0, 2 * tonumber(args[2])) end
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"per_second": %.1f, "median_ms": %.2f, "p99_ms": %.2f, "failed": %d}\n',
    1e6 * summary.requests / summary.duration, latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
