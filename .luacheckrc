-- Scripts that run inside Redis.
std = "lua51"
read_globals = { "ARGV", "KEYS", "cjson", "cmsgpack", "redis" }
