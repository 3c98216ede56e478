-- A Wireshark dissector for version 1 of Rondo's wire format. README.md says how to load it.

local VERSION, HEADER_LEN, CRC_LEN, BLOCK = 1, 20, 4, 16
local FLAG_LEVEL, FLAG_CRC, FLAG_PROTECTED = 0x07, 0x20, 0x40
-- A protected datagram: what stays in the clear, and the two fields that end it.
local CLEAR_LEN, TAG_LEN, TRAILER_LEN = 12, 16, 5
-- The size of a word of an ACK's bitmap, and of a run in a DEMAND.
local REPEATED_LEN = 8
-- Frames of this kind and up have a length prefix, so unknown ones can be skipped.
local FIRST_PREFIXED = 0x10
-- The kinds of request whose messages end with more than the handler's bytes.
local WITH_HEADERS, OPENING, SEGMENT = 1, 3, 4
local SEGMENT_TRAILER_LEN, BATCH = 16, 1

local rondo = Proto("rondo", "Rondo RPC")

local KINDS = {
  [0x00] = "Padding", [0x01] = "Ack", [0x02] = "Request", [0x03] = "Reply",
  [0x04] = "Request fragment", [0x05] = "Reply fragment", [0x06] = "Fill ack",
  [0x10] = "Ping", [0x11] = "Cancel", [0x12] = "Close", [0x13] = "Confirm",
  [0x14] = "Demand", [0x15] = "Marks", [0x16] = "Hold", [0x17] = "Resume", [0x18] = "Favour",
  [0x19] = "Path challenge", [0x1a] = "Path response", [0x1b] = "Deadline",
  [0x20] = "Connect", [0x21] = "Challenge", [0x22] = "Refuse", [0x23] = "Reset",
  [0x24] = "Flight", [0x25] = "Proven reset",
}
local STATUSES = {
  [0x00] = "OK", [0x01] = "Application error", [0x02] = "Unanswered", [0x03] = "Reply too large",
  [0x04] = "Bad reply", [0x05] = "Stream cancelled", [0x06] = "Stream shut down",
  [0x80] = "No such method", [0x81] = "Overloaded", [0x82] = "Request too large", [0x83] = "Closing",
  [0x84] = "Bad request", [0x85] = "Expired", [0x86] = "No such stream",
}
local REQUEST_KINDS = { [0] = "Plain", "With headers", "Check", "Stream opening", "Segment" }
local SEGMENT_KINDS = { [0] = "Credit", "Batch", "Single", "Half-close" }
-- From the lowest bit up.
local FEATURES = { "crc", "grants", "ecn", "migration", "deadlines", "tls", "headers", "streams" }
local CLOSE_CODES = { [0] = "Drained", [1] = "Aborted", [2] = "MTU" }
local REFUSALS = {
  [1] = "Version", [2] = "Session limit", [3] = "Denied", [4] = "Closing", [5] = "TLS required", [6] = "TLS failed",
}
local TLS_FAILURES = {
  [0] = "invalid", "expired", "not yet valid", "wrong name", "unknown issuer", "revoked", "wrong purpose",
  "bad certificate", "no certificate", "incompatible", "too long", "too slow", "peer is plain", "no trust",
  "no identity",
}

-- Fields by their filter names, less "rondo.", and the sizes of the integers among them.
local fields, sizes = {}, {}

local function integer(name, size, label, display, names, mask)
  local make = ProtoField["uint" .. size * 8]
  fields[name] = make("rondo." .. name, label, display or base.DEC, names, mask)
  sizes[name] = size
end

local function flag(name, label, width, mask)
  fields[name] = ProtoField.bool("rondo." .. name, label, width, nil, mask)
end

integer("version", 1, "Version")
integer("flags", 1, "Flags", base.HEX)
integer("level", 1, "RC3 level", base.DEC, nil, FLAG_LEVEL)
flag("flags.tracked", "Tracked", 8, 0x08)
flag("flags.ack_now", "Acknowledge now", 8, 0x10)
flag("flags.crc", "Has a CRC", 8, FLAG_CRC)
flag("flags.protected", "Protected", 8, FLAG_PROTECTED)
flag("flags.control", "Control", 8, 0x80)
integer("to_shard", 1, "To shard (255: any)")
integer("from_shard", 1, "From shard")
integer("token", 8, "Token", base.HEX)
integer("session", 8, "Session (the token of either direction, less its lowest bit)", base.HEX)
integer("number", 8, "Packet number")
integer("crc", 4, "CRC32C", base.HEX)
flag("crc.good", "CRC is right", base.NONE)
fields.encrypted = ProtoField.bytes("rondo.encrypted", "Encrypted packet number, frames and flags")
fields.tag = ProtoField.bytes("rondo.tag", "Authentication tag")
fields.trailer = ProtoField.bytes("rondo.trailer", "Masked key phase and datagram number")

integer("kind", 1, "Kind", base.HEX, KINDS)
integer("length", 2, "Length")
integer("slot", 2, "Slot")
integer("call", 4, "Call")
integer("method", 2, "Method")
integer("status", 1, "Status", base.HEX, STATUSES)
integer("error_code", 2, "Application error code")
integer("total", 4, "Message length")
integer("offset", 4, "Offset")
fields.data = ProtoField.bytes("rondo.data", "Data")

integer("request_kind", 1, "Request kind", base.DEC, REQUEST_KINDS)
integer("headers.length", 2, "Length of the headers")
fields["header.key"] = ProtoField.string("rondo.header.key", "Header")
fields["header.value"] = ProtoField.bytes("rondo.header.value", "Value")
integer("stream", 8, "Stream")
integer("segment.kind", 2, "Segment kind", base.DEC, SEGMENT_KINDS, 0x03)
flag("segment.from_opener", "From the opener", 16, 0x04)
integer("segment.offset", 8, "Offset in the stream, or the limit of a credit")
fields["segment.message"] = ProtoField.bytes("rondo.segment.message", "Message")

integer("ack.words", 1, "Bitmap words")
integer("ack.credit", 2, "Credit (packets)")
integer("ack.largest", 4, "Largest packet number")
integer("ack.held", 4, "Held (ns)")
integer("ack.waited", 2, "Waited at most (units of 256 ns)")
integer("ack.run", 2, "Run (packets)")
integer("ack.bitmap", 8, "Bitmap word", base.HEX)
integer("fill_ack.direction", 1, "Fill of", base.DEC, { [0] = "Request", [1] = "Reply" }, 0x01)
integer("fill_ack.length", 4, "Length")
integer("fill_ack.credit", 2, "Fill credit (packets)")

integer("ping.settled", 8, "Calls settled below")
integer("demand.sees_queue", 1, "Sees a queue", base.DEC, { [0] = "No", [1] = "Yes" }, 0x01)
integer("demand.window", 2, "Window (packets)")
integer("demand.oldest", 2, "Oldest message")
integer("demand.rank", 1, "Rank")
integer("demand.messages", 2, "Messages of that rank")
integer("demand.packets", 4, "Packets for each")
integer("marks.count", 4, "Packets marked so far")
integer("favour.packets", 1, "Packets for the oldest message")
integer("path.value", 8, "Value to send back", base.HEX)
integer("deadline.left", 4, "Time left (microseconds)")
integer("close.code", 1, "Code", base.DEC, CLOSE_CODES)
integer("close.detail", 4, "Detail")
integer("refuse.code", 1, "Reason", base.DEC, REFUSALS)
integer("refuse.detail", 4, "Detail")
integer("flight.is_last", 1, "Last of its burst", base.DEC, { [0] = "No", [1] = "Yes" }, 0x01)
integer("flight.awaited", 1, "Awaited flight")
integer("flight.index", 1, "Chunk")
integer("flight.total", 2, "Flight length")
integer("flight.received", 8, "Chunks received of the awaited flight", base.HEX)
integer("hello.secret", 8, "Secret", base.HEX)
integer("hello.issued", 8, "Cookie issued (ns)")
integer("hello.features", 4, "Features", base.HEX)
for index, name in ipairs(FEATURES) do
  flag("hello.features." .. name, "Feature: " .. name, 32, bit.lshift(1, index - 1))
end
integer("hello.max_message", 4, "Longest message")
integer("hello.idle_timeout", 4, "Idle timeout (ms)")
integer("hello.slots", 2, "Slots")
integer("hello.max_datagram", 2, "Largest datagram")
integer("hello.credit", 2, "Credit (packets)")
integer("hello.fill_credit", 2, "Fill credit (packets)")

local function problem(name, text, group, severity)
  return ProtoExpert.new("rondo." .. name, text, expert.group[group], expert.severity[severity])
end

local problems = {
  malformed = problem("malformed", "Cut short, self-contradictory or of a reserved kind", "MALFORMED", "ERROR"),
  bad_crc = problem("bad_crc", "The CRC32C does not match", "CHECKSUM", "ERROR"),
  other_version = problem("other_version", "Another version of the format", "UNDECODED", "WARN"),
}
rondo.fields = fields
rondo.experts = problems

-- How each frame is laid out: its integers in order, where a number is that many bytes to skip.
-- `length` gives the size of what follows the integers, and `summary` a line for the packet list.

local function data_length(value) return value.length end

local function call_summary(value)
  local text = string.format("call=%u", value.call)
  if (value.request_kind or 0) ~= 0 then text = text .. " " .. (REQUEST_KINDS[value.request_kind] or "Unknown") end
  if value["segment.kind"] then text = text .. " " .. SEGMENT_KINDS[value["segment.kind"] % 4] end
  if value.stream then text = text .. " stream=" .. tostring(value.stream) end
  if value.method then text = text .. " method=" .. value.method end
  if value.status and value.status ~= 0 then text = text .. " " .. (STATUSES[value.status] or "Failed") end
  if value.offset then text = text .. " offset=" .. value.offset end
  if value.total then text = text .. "/" .. value.total end
  return text .. (value.length and " len=" .. value.length or "")
end

local function refusal_summary(value)
  local code = value["refuse.code"]
  local failure = code == 6 and TLS_FAILURES[value["refuse.detail"]]
  return failure and REFUSALS[code] .. ": " .. failure or REFUSALS[code]
end

local function flight_summary(value)
  if value["flight.total"] == 0 then return string.format("%u awaited", value["flight.awaited"]) end
  return string.format("%d chunk=%u", value["flight.awaited"] - 1, value["flight.index"])
end

local function is_valid_fragment(value)
  local last = value.offset + value.length
  local ends_well = last == value.total or (last < value.total and last % BLOCK == 0)
  return value.length > 0 and value.offset % BLOCK == 0 and ends_well
end

local function whole(status, code)
  return { "kind", status, "slot", "call", code, "length", length = data_length, summary = call_summary }
end

local function fragment(status, code)
  local layout = whole(status, code)
  table.insert(layout, "total")
  table.insert(layout, "offset")
  layout.is_valid = is_valid_fragment
  return layout
end

local function prefixed(argument, body, summary)
  return { "kind", argument, "length", length = data_length, body = body, summary = summary }
end

local hello = prefixed(1, {
  "hello.secret", "hello.issued", "hello.features", "hello.max_message", "hello.idle_timeout",
  "hello.slots", "hello.max_datagram", "hello.credit", "hello.fill_credit",
})
local unknown = prefixed(1, {})
local about_call = prefixed(1, { "call", "slot", 2 }, function(value) return string.format("call=%u", value.call) end)
local demand = prefixed("demand.sees_queue", { "demand.window", "demand.oldest" })
demand.repeated = { "demand.rank", 1, "demand.messages", "demand.packets" }

local LAYOUTS = {
  [0x01] = {
    "kind", "ack.words", "ack.credit", "ack.largest", "ack.held", "ack.waited", "ack.run",
    length = function(value) return value["ack.words"] * 8 end,
    repeated = { "ack.bitmap" },
    summary = function(value) return string.format("%u", value["ack.largest"]) end,
  },
  [0x02] = whole("request_kind", "method"),
  [0x03] = whole("status", "error_code"),
  [0x04] = fragment("request_kind", "method"),
  [0x05] = fragment("status", "error_code"),
  [0x06] = {
    "kind", "fill_ack.direction", "slot", "call", "offset", "fill_ack.length", "fill_ack.credit",
    summary = call_summary,
  },
  [0x10] = prefixed(1, { "ping.settled" }),
  [0x11] = about_call,
  [0x12] = prefixed("close.code", { "close.detail" }, function(value) return CLOSE_CODES[value["close.code"]] end),
  [0x13] = hello,
  [0x14] = demand,
  [0x15] = prefixed(1, { "marks.count" }),
  [0x16] = about_call,
  [0x17] = about_call,
  [0x18] = prefixed("favour.packets", {}),
  [0x19] = prefixed(1, { "path.value" }),
  [0x1a] = prefixed(1, { "path.value" }),
  [0x1b] = prefixed(1, { "deadline.left" }, function(value) return string.format("%u us", value["deadline.left"]) end),
  [0x20] = hello,
  [0x21] = hello,
  [0x22] = prefixed("refuse.code", { "refuse.detail" }, refusal_summary),
  [0x23] = unknown,
  [0x24] = prefixed(
    "flight.is_last", { "flight.awaited", "flight.index", "flight.total", "flight.received" }, flight_summary
  ),
  [0x25] = prefixed(1, {}),
}

-- The flags that are shown after the integer which holds them.
local BITS = { ["segment.kind"] = { "segment.from_opener" }, ["hello.features"] = {} }
for index, name in ipairs(FEATURES) do BITS["hello.features"][index] = "hello.features." .. name end

-- Reads a layout's integers into `frame`. Returns where they end, or nil if that is past `limit`.
local function read_integers(tvb, at, limit, layout, frame)
  for _, name in ipairs(layout) do
    if name == "method" and frame.value.request_kind == SEGMENT then name = "segment.kind" end
    local size = sizes[name] or name
    if at + size > limit then return nil end
    if sizes[name] then
      table.insert(frame.parts, { name, tvb(at, size) })
      for _, bit_name in ipairs(BITS[name] or {}) do table.insert(frame.parts, { bit_name, tvb(at, size) }) end
      if size <= 4 then frame.value[name] = tvb(at, size):le_uint() end
    end
    at = at + size
  end
  return at
end

-- Each of these returns the parts of what lies from `at` to `last`, or nil if that is not well formed.

local function header_parts(tvb, at, last)
  local parts = {}
  while at < last do
    if at + 3 > last then return nil end
    local key_len, value_len = tvb(at, 1):uint(), tvb(at + 1, 2):le_uint()
    local value_at = at + 3 + key_len
    if key_len == 0 or value_at + value_len > last then return nil end
    table.insert(parts, { "header.key", tvb(at + 3, key_len) })
    table.insert(parts, { "header.value", tvb(value_at, value_len) })
    at = value_at + value_len
  end
  return parts
end

local function batch_parts(tvb, at, last)
  local parts = {}
  while at < last do
    local len = at + 2 <= last and tvb(at, 2):le_uint()
    if not len or at + 2 + len > last then return nil end
    table.insert(parts, { "segment.message", tvb(at + 2, len) })
    at = at + 2 + len
  end
  return parts
end

-- Reads what a request's kind puts at the end of its message, as far as one frame shows that. Returns
-- the bounds of what is left as data, which for a fragment is all of it.
local function read_contents(tvb, at, last, frame)
  local value = frame.value
  local function add(parts)
    for _, part in ipairs(parts) do table.insert(frame.parts, part) end
  end
  local function add_stream(from)
    value.stream = tvb(from, 8):le_uint64()
    add({ { "stream", tvb(from, 8) } })
  end
  local is_whole, kind = not value.total, value.request_kind
  if kind == SEGMENT and last - at >= SEGMENT_TRAILER_LEN and (is_whole or value.offset + value.length == value.total) then
    local trailer_at = last - SEGMENT_TRAILER_LEN
    add_stream(trailer_at)
    add({ { "segment.offset", tvb(trailer_at + 8, 8) } })
    if not is_whole then return at, last end
    local messages = value["segment.kind"] % 4 == BATCH and batch_parts(tvb, at, trailer_at)
    add(messages or {})
    return messages and trailer_at or at, trailer_at
  elseif (kind == WITH_HEADERS or kind == OPENING) and is_whole and last - at >= 2 then
    local block_at = last - 2 - tvb(last - 2, 2):le_uint()
    local body_at = kind == OPENING and at + 8 or at
    local headers = block_at >= body_at and header_parts(tvb, block_at, last - 2)
    if not headers then return at, last end
    if kind == OPENING then add_stream(at) end
    add(headers)
    add({ { "headers.length", tvb(last - 2, 2) } })
    return body_at, block_at
  end
  return at, last
end

-- Returns the frame that starts at `start`, or nil if it is malformed.
local function read_frame(tvb, start, limit)
  local kind = tvb(start, 1):uint()
  local frame = { name = KINDS[kind] or string.format("Unknown (0x%02x)", kind), parts = {}, value = {} }
  if kind == 0 then
    frame.parts, frame.range = { { "kind", tvb(start, 1) } }, tvb(start, limit - start)
    return frame
  end
  local layout = LAYOUTS[kind] or (kind >= FIRST_PREFIXED and unknown)
  local at = layout and read_integers(tvb, start, limit, layout, frame)
  if not at then return nil end
  local last = at + (layout.length and layout.length(frame.value) or 0)
  if last > limit or (layout.is_valid and not layout.is_valid(frame.value)) then return nil end
  if layout.body then at = read_integers(tvb, at, last, layout.body, frame) end
  while layout.repeated and at and at + REPEATED_LEN <= last do
    at = read_integers(tvb, at, last, layout.repeated, frame)
  end
  if not at then return nil end
  local data_at, data_end = read_contents(tvb, at, last, frame)
  if data_at < data_end then table.insert(frame.parts, { "data", tvb(data_at, data_end - data_at) }) end
  local summary = layout.summary and layout.summary(frame.value)
  frame.name = summary and frame.name .. " " .. summary or frame.name
  frame.range = tvb(start, last - start)
  return frame
end

-- Returns the frames before `limit`, and the range of what is malformed after them, if anything is.
local function read_frames(tvb, limit)
  local frames, at = {}, HEADER_LEN
  while at < limit do
    local frame = read_frame(tvb, at, limit)
    if not frame then return frames, tvb(at, limit - at) end
    table.insert(frames, frame)
    at = at + frame.range:len()
  end
  return frames
end

local CRC_TABLE = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do
    crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) == 1 and 0x82f63b78 or 0)
  end
  CRC_TABLE[byte] = crc
end

local function has_right_crc(tvb, limit)
  local bytes, crc = tvb:raw(0, limit), -1
  for at = 1, limit do
    crc = bit.bxor(bit.rshift(crc, 8), CRC_TABLE[bit.band(bit.bxor(crc, bytes:byte(at)), 0xff)])
  end
  return bit.bnot(crc) == tvb(limit, CRC_LEN):le_int()
end

-- Returns where the frames end and whether a CRC follows them, or nil if the datagram is too short.
local function frames_end(tvb)
  if tvb:len() < HEADER_LEN then return nil end
  local has_crc = bit.band(tvb(1, 1):uint(), FLAG_CRC) ~= 0
  local limit = tvb:len() - (has_crc and CRC_LEN or 0)
  if limit >= HEADER_LEN then return limit, has_crc end
end

-- Shows the fields that steer a datagram, and returns a note of its level.
local function show_steering(tvb, tree)
  tree:add(fields.version, tvb(0, 1))
  local flags = tree:add(fields.flags, tvb(1, 1))
  for _, name in ipairs({ "level", "flags.tracked", "flags.ack_now", "flags.crc", "flags.protected", "flags.control" }) do
    flags:add(fields[name], tvb(1, 1))
  end
  tree:add(fields.to_shard, tvb(2, 1))
  tree:add(fields.from_shard, tvb(3, 1))
  tree:add_le(fields.token, tvb(4, 8))
  tree:add(fields.session, tvb(4, 8), tvb(4, 8):le_uint64():rshift(1):lshift(1)):set_generated()
  local level = bit.band(tvb(1, 1):uint(), FLAG_LEVEL)
  return level > 0 and " fill " .. level or ""
end

local function show_header(tvb, tree)
  local level = show_steering(tvb, tree)
  tree:add_le(fields.number, tvb(12, 8))
  return "#" .. tostring(tvb(12, 8):le_uint64()) .. level
end

local function is_protected(tvb)
  return tvb:len() >= CLEAR_LEN and tvb(0, 1):uint() == VERSION and bit.band(tvb(1, 1):uint(), FLAG_PROTECTED) ~= 0
end

local function show_protected(tvb, tree)
  local info, tag_at = "Protected" .. show_steering(tvb, tree), tvb:reported_len() - TAG_LEN - TRAILER_LEN
  if tag_at <= HEADER_LEN then
    tree:add_proto_expert_info(problems.malformed)
    return info .. " [Malformed]"
  elseif tvb:len() == tvb:reported_len() then
    tree:add(fields.encrypted, tvb(CLEAR_LEN, tag_at - CLEAR_LEN))
    tree:add(fields.tag, tvb(tag_at, TAG_LEN))
    tree:add(fields.trailer, tvb(tag_at + TAG_LEN, TRAILER_LEN))
  end
  return info
end

-- Returns a summary of the first few.
local function show_frames(tvb, limit, tree)
  local frames, malformed = read_frames(tvb, limit)
  local names = {}
  for index, frame in ipairs(frames) do
    local subtree = tree:add(frame.range, frame.name)
    for _, part in ipairs(frame.parts) do subtree:add_le(fields[part[1]], part[2]) end
    if index <= 3 then table.insert(names, frame.name) end
  end
  if #frames > 3 then table.insert(names, string.format("and %d more", #frames - 3)) end
  if malformed then
    tree:add_tvb_expert_info(problems.malformed, malformed)
    table.insert(names, "[Malformed]")
  end
  return table.concat(names, ", ")
end

local function dissect(tvb, pinfo, root)
  pinfo.cols.protocol = "Rondo"
  local tree = root:add(rondo, tvb())
  if is_protected(tvb) then
    pinfo.cols.info = show_protected(tvb, tree)
    return
  end
  local limit, has_crc = frames_end(tvb)
  if not limit then
    tree:add_proto_expert_info(problems.malformed)
    pinfo.cols.info = "[Malformed]"
    return
  end
  local info = show_header(tvb, tree)
  if tvb(0, 1):uint() == VERSION then
    info = info .. " " .. show_frames(tvb, limit, tree)
  else
    tree:add_proto_expert_info(problems.other_version)
  end
  -- A capture that keeps only the start of each packet has lost the CRC.
  if has_crc and tvb:len() == tvb:reported_len() then
    local item, is_right = tree:add_le(fields.crc, tvb(limit, CRC_LEN)), has_right_crc(tvb, limit)
    item:add(fields["crc.good"], is_right):set_generated()
    if not is_right then
      item:add_proto_expert_info(problems.bad_crc)
      info = info .. " [Bad CRC]"
    end
  end
  pinfo.cols.info = info
end

function rondo.dissector(tvb, pinfo, root)
  dissect(tvb, pinfo, root)
  return tvb:len()
end

-- Rondo has no port of its own. A conversation is taken from its first datagram that has a right
-- CRC, as every connect does, or that is wholly frames and starts with a kind that carries calls.
local function is_rondo(tvb)
  local limit, has_crc = frames_end(tvb)
  if not limit or limit == HEADER_LEN or tvb(0, 1):uint() ~= VERSION then return false end
  if has_crc then return has_right_crc(tvb, limit) end
  local kind = tvb(HEADER_LEN, 1):uint()
  return kind > 0 and kind < FIRST_PREFIXED and not select(2, read_frames(tvb, limit))
end

rondo:register_heuristic("udp", function(tvb, pinfo, root)
  if not is_rondo(tvb) then return false end
  pinfo.conversation = rondo
  dissect(tvb, pinfo, root)
  return true
end)
DissectorTable.get("udp.port"):add_for_decode_as(rondo)
