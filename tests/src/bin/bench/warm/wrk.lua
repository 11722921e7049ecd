-- Posts the JSON that is its first argument, with the second as its Authorization, and prints the figures as a last line of JSON.

function init(arguments)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Authorization"] = arguments[2]
  wrk.body = arguments[1]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"rate": %f, "median_ms": %f, "errors": %d}',
    summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
