import numpy as np
import onnx
import pytest
from harness import run
from models import assert_same, parse, peer_answers

from onnxjit import errors


def strings(*items):
    return np.array(items, object)


def test_strings_are_moved_and_compared_with_constants():
    model = parse("""
        m (string[n] x, int64[k] at) => (string[?] y, bool[n] same)
            <string word = {"né"}, string other = {""}> {
            same = Equal(x, word)
            blanked = Where(same, other, x)
            picked = Gather(blanked, at)
            y = Concat<axis = 0>(picked, x)
        }""")
    feed = {"x": strings("a", "né", "b c"), "at": np.array([2, 1, 0, 2])}
    assert_same(run(model, feed), peer_answers(model, feed))


def test_made_strings_equal_fed_ones():
    model = parse("""
        m (string[n,1] a, string[k] b, string c) => (bool[n,k] y) {
            joined = StringConcat(a, b)
            y = Equal(joined, c)
        }""")
    feed = {"a": strings(["x"], ["xy"]), "b": strings("yz", "z", ""), "c": np.array("xyz", object)}
    assert_same(run(model, feed), [np.array([[1, 0, 0], [0, 1, 0]], bool)])


@pytest.mark.parametrize(
    "pattern", [r"\p{Lu}\pL+", r"[[:alpha:]\d]+\z", r"\d+", r"[^\p{N}]*", r"\x{e9}.*"]
)
def test_patterns_mean_what_they_do_in_re2(pattern):
    model = parse("m (string[n] x) => (bool[n] y) { y = RegexFullMatch(x) }")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("pattern", pattern))
    feed = {"x": strings("Élan", "abc1", "12", "١٢", "été", "")}
    assert_same(run(model, feed), peer_answers(model, feed))


def test_an_invalid_pattern_names_its_node():
    model = parse('m (string[n] x) => (bool[n] y) { y = RegexFullMatch<pattern = "(a">(x) }')
    with pytest.raises(errors.InvalidGraph, match=r"RegexFullMatch node 'y'.*'\(a' is invalid"):
        run(model, {"x": strings("a")})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_weighted_ngrams_of_strings(mode):
    model = parse(f"""
        m (string[n,k] x) => (float[n,4] y) {{
            y = TfIdfVectorizer<
                mode = "{mode}", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
                pool_strings = ["a", "b", "a", "b", "b", "b"], ngram_counts = [0, 2],
                ngram_indexes = [3, 1, 0, 2], weights = [0.5, 2.0, 3.0, 7.0]>(x)
        }}""")
    feed = {"x": strings(list("abbab"), list("cacbc"))}
    assert_same(run(model, feed), peer_answers(model, feed))


def test_bytes_that_are_no_image_decode_to_an_empty_one():
    model = parse("m (uint8[n] x) => (uint8[h,w,3] y) { y = ImageDecoder(x) }")
    assert run(model, {"x": np.arange(40, dtype=np.uint8)})[0].shape == (0, 0, 3)


def test_strings_are_no_operands_of_arithmetic():
    model = parse("m (string[n] x) => (string[n] y) { y = Add(x, x) }")
    with pytest.raises(errors.InvalidGraph, match="input 0 cannot be a tensor of strings"):
        run(model, {"x": strings("a")})
