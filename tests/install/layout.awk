# Turns the public headers into a C program that prints their ABI, one fact to a line. The program
# does not compile if a struct starts with `size` and ends in padding. A member added there would
# not change the size, so the library would read an older caller's padding as that member.

function trim(text) {
    gsub(/^ +| +$/, "", text)
    return text
}

function report(format, values) {
    printf "    printf(\"%s\\n\"%s);\n", format, values ? ", " values : ""
}

function report_member(owner, name, type) {
    last_offset = "offsetof(" owner ", " name ")"
    last_size = "sizeof(((" owner " *)0)->" name ")"
    report("  " owner "." name ": member " (++member_count) ", offset %zu, size %zu, " type,
           last_offset ", " last_size)
}

# A function pointer, or a type and its declarators.
function report_members(owner, text,    declarators, count, i, name, type) {
    if (match(text, /\(\*[a-z0-9_]+\)/)) {
        report_member(owner, substr(text, RSTART + 2, RLENGTH - 3),
                      substr(text, 1, RSTART + 1) substr(text, RSTART + RLENGTH - 1))
        return
    }
    count = split(text, declarators, ",")
    match(declarators[1], /\**[a-z0-9_]+(\[.*\])?$/)
    type = substr(declarators[1], 1, RSTART - 1)
    declarators[1] = substr(declarators[1], RSTART)
    for (i = 1; i <= count; i++) {
        text = trim(declarators[i])
        match(text, /[a-z0-9_]+/)
        name = substr(text, RSTART, RLENGTH)
        text = substr(text, 1, RSTART - 1) substr(text, RSTART + RLENGTH)
        report_member(owner, name, trim(type text))
    }
}

# The line of a struct that may grow has nothing that changes when it does.
function report_struct(name, body,    members, count, i) {
    count = split(body, members, ";")
    member_count = 0
    for (i = 1; i < count; i++)
        report_members(name, trim(members[i]))
    if (trim(members[1]) != "size_t size") {
        report("struct " name ": " member_count " members, size %zu", "sizeof(" name ")")
        return
    }
    report("struct " name ": may grow")
    printf "    _Static_assert(%s + %s == sizeof(%s), \"%s ends in padding\");\n",
           last_offset, last_size, name, name
}

function report_enum(name, body,    values, count, i) {
    count = split(body, values, ",")
    for (i = 1; i <= count; i++)
        if (match(values[i], /WEFT_[A-Z0-9_]+/))
            report_constant("  ", substr(values[i], RSTART, RLENGTH))
    report("enum " name ": size %zu", "sizeof(" name ")")
}

function report_constant(lead, name) {
    report(lead name " = %lld", "(long long)" name)
}

function report_declaration(text,    words, body) {
    if (text ~ /^typedef (struct|enum) [a-z0-9_]+ \{[^{}]*\} [a-z0-9_]+$/) {
        split(text, words, " ")
        body = text
        gsub(/^[^{]*\{|\}[^}]*$/, "", body)
        if (words[2] == "struct")
            report_struct(words[3], body)
        else
            report_enum(words[3], body)
    } else if (sub(/^WEFT_API (__attribute__\(\(.*\)\)\) )?/, "function ", text) ||
               text ~ /^typedef [^{]*$/) {
        report(text)
    } else {
        print "layout.awk does not understand: " text >"/dev/stderr"
        exit 1
    }
}

function without_comments(text,    start, rest) {
    while ((start = index(text, "/*"))) {
        rest = substr(text, start + 2)
        text = substr(text, 1, start - 1) " " substr(rest, index(rest, "*/") + 2)
    }
    return text
}

BEGIN { print "#include <stdio.h>\n#include <weft/weft.h>\nint main(void) {" }

/^#define WEFT_[A-Z0-9_]+ +[^ ]/ && $2 !~ /^WEFT_(API|VERSION_MINOR|VERSION_PATCH)$/ {
    report_constant("macro ", $2)
}

/^#/ || continued {
    continued = /\\$/
    next
}

{ code = code " " $0 }

END {
    code = without_comments(code)
    gsub(/ +/, " ", code)
    while (match(code, /^[^;{]*(\{[^}]*\}[^;]*)?;/)) {
        length_taken = RLENGTH
        report_declaration(trim(substr(code, 1, length_taken - 1)))
        code = substr(code, length_taken + 1)
    }
    print "}"
}
