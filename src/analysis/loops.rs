//! The loop forest, irreducible loops included.
//!
//! A header is any target of a retreating edge. Its loop is the nodes below it in the depth-first
//! tree that reach it without leaving that subtree (Havlak's forest). Loops are found innermost
//! first and collapsed with a union-find. An edge only takes part once the search has come up to the
//! common ancestor of its ends (Ramalingam's repair), so that no edge is looked at twice.

use crate::dataflow::{Graph, Node, Order};
use crate::tables::{ABSENT, refill};

/// A loop of a [`Loops`] forest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Loop(u32);

impl Loop {
    /// A dense index, below [`Loops::len`]. A loop's is greater than its parent's.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The loops of a graph and how they nest. Every query takes constant time.
#[derive(Clone, Debug)]
pub struct Loops<N> {
    loops: Vec<LoopData>,
    /// By node: its innermost loop, and its place in `nodes`.
    membership: Vec<(u32, u32)>,
    nodes: Vec<N>,
    /// By number in the depth-first search.
    vertices: Vec<Vertex>,
    links: Vec<Link>,
    stack: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
struct LoopData {
    parent: Option<Loop>,
    depth: u32,
    /// The loop's range of `nodes`. While they are being placed, `end` is the next free place.
    start: u32,
    end: u32,
    irreducible: bool,
    innermost: bool,
}

#[derive(Clone, Copy, Debug)]
struct Vertex {
    /// Towards the header of the outermost loop found so far around this vertex.
    representative: u32,
    /// The header of the innermost loop around it, its own apart.
    header: u32,
    /// Lists of `links`: the retreating edges to here, the edges whose ends have their common
    /// ancestor here, and the other edges into what this vertex represents.
    retreating: u32,
    waiting: u32,
    entering: u32,
    /// The least common ancestor of the ends of any edge to this vertex, and to the rest of its loop.
    entered_from: u32,
    body_entered_from: u32,
    size: u32,
}

/// An edge in one of a vertex's lists.
#[derive(Clone, Copy, Debug)]
struct Link {
    source: u32,
    target: u32,
    next: u32,
}

impl<N> Default for Loops<N> {
    fn default() -> Self {
        Self {
            loops: Vec::new(),
            membership: Vec::new(),
            nodes: Vec::new(),
            vertices: Vec::new(),
            links: Vec::new(),
            stack: Vec::new(),
        }
    }
}

impl<N: Node> Loops<N> {
    /// The loops of `graph`, whose order is `order`.
    pub fn new(graph: &impl Graph<Node = N>, order: &Order<N>) -> Self {
        let mut loops = Self::default();
        loops.compute(graph, order);
        loops
    }

    /// Replaces this with the loops of `graph`, reusing its memory.
    pub fn compute(&mut self, graph: &impl Graph<Node = N>, order: &Order<N>) {
        if self.classify_edges(graph, order) {
            for number in (0..self.vertices.len() as u32).rev() {
                self.admit_waiting_edges(number);
                self.collapse_loop(number, order);
            }
        }
        self.build_forest(graph.node_count(), order);
    }

    /// Frees the memory that only computing needs.
    pub(crate) fn shed_scratch(&mut self) {
        (self.vertices, self.links, self.stack) = Default::default();
    }

    /// Files each edge off the search tree under a vertex, and says whether any retreats.
    fn classify_edges(&mut self, graph: &impl Graph<Node = N>, order: &Order<N>) -> bool {
        let tree = order.search_tree();
        self.links.clear();
        self.vertices.clear();
        self.vertices.extend((0..tree.len() as u32).map(|number| Vertex {
            representative: number,
            header: ABSENT,
            retreating: ABSENT,
            waiting: ABSENT,
            entering: ABSENT,
            entered_from: ABSENT,
            body_entered_from: ABSENT,
            size: 1,
        }));
        let mut has_cycle = false;
        let ancestors = &mut self.stack;
        for (source, &(node, parent)) in (0..).zip(tree) {
            while ancestors.pop_if(|ancestor| *ancestor != parent).is_some() {}
            ancestors.push(source);
            for successor in graph.successors(node) {
                let target = order.number(successor);
                if tree[target as usize].1 == source {
                    continue;
                }
                let list = if order.is_retreating(node, successor) {
                    has_cycle = true;
                    &mut self.vertices[target as usize].retreating
                } else {
                    let common = ancestors[ancestors.partition_point(|&above| above <= target) - 1];
                    let entered_from = &mut self.vertices[target as usize].entered_from;
                    *entered_from = common.min(*entered_from);
                    &mut self.vertices[common as usize].waiting
                };
                let next = std::mem::replace(list, self.links.len() as u32);
                self.links.push(Link { source, target, next });
            }
        }
        ancestors.clear();
        has_cycle
    }

    fn admit_waiting_edges(&mut self, number: u32) {
        let mut link = self.vertices[number as usize].waiting;
        while let Some(&Link { target, next, .. }) = self.links.get(link as usize) {
            let target = self.find(target) as usize;
            self.links[link as usize].next =
                std::mem::replace(&mut self.vertices[target].entering, link);
            link = next;
        }
    }

    /// Walks back from the retreating edges to `header`, merging what it meets into the header.
    fn collapse_loop(&mut self, header: u32, order: &Order<N>) {
        self.push_sources(self.vertices[header as usize].retreating);
        while let Some(source) = self.stack.pop() {
            let member = self.find(source);
            if member == header {
                continue;
            }
            let vertex = &mut self.vertices[member as usize];
            (vertex.representative, vertex.header) = (header, header);
            let Vertex { entering, entered_from, body_entered_from, size, .. } = *vertex;
            let whole = &mut self.vertices[header as usize];
            whole.size += size;
            whole.body_entered_from =
                whole.body_entered_from.min(entered_from).min(body_entered_from);
            self.stack.push(order.search_tree()[member as usize].1);
            self.push_sources(entering);
        }
    }

    fn push_sources(&mut self, mut link: u32) {
        while let Some(&Link { source, next, .. }) = self.links.get(link as usize) {
            self.stack.push(source);
            link = next;
        }
    }

    fn find(&mut self, mut number: u32) -> u32 {
        loop {
            let above = self.vertices[number as usize].representative;
            if above == number {
                return number;
            }
            let further = self.vertices[above as usize].representative;
            self.vertices[number as usize].representative = further;
            number = further;
        }
    }

    fn build_forest(&mut self, node_count: usize, order: &Order<N>) {
        self.loops.clear();
        refill(&mut self.membership, node_count, (ABSENT, ABSENT));
        self.nodes.clear();
        self.nodes.extend_from_slice(order.reverse_postorder());
        let mut top_level_end = 0;
        for &node in order.reverse_postorder() {
            let number = order.number(node);
            let vertex = self.vertices[number as usize];
            let header = order.search_tree().get(vertex.header as usize);
            let parent = header.and_then(|&(header, _)| self.innermost(header));
            let end =
                parent.map_or(&mut top_level_end, |parent| &mut self.loops[parent.index()].end);
            let start = std::mem::replace(end, *end + vertex.size);
            let mut innermost = parent.map_or(ABSENT, |parent| parent.0);
            if vertex.retreating != ABSENT {
                innermost = self.loops.len() as u32;
                let depth = parent.map_or(1, |parent| self.loops[parent.index()].depth + 1);
                let irreducible = vertex.body_entered_from < number;
                self.loops.push(LoopData {
                    parent,
                    depth,
                    start,
                    end: start + 1,
                    irreducible,
                    innermost: true,
                });
                if let Some(parent) = parent {
                    self.loops[parent.index()].innermost = false;
                }
            }
            self.membership[node.index()] = (innermost, start);
            self.nodes[start as usize] = node;
        }
    }

    /// How many loops there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.loops.len()
    }

    /// Whether the reachable graph has no cycle.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.loops.is_empty()
    }

    /// Every loop, each before those nested in it.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Loop> + use<N> {
        (0..self.loops.len() as u32).map(Loop)
    }

    /// The innermost loop that contains `node`.
    #[inline]
    pub fn innermost(&self, node: N) -> Option<Loop> {
        self.membership
            .get(node.index())
            .filter(|entry| entry.0 != ABSENT)
            .map(|entry| Loop(entry.0))
    }

    /// The loop whose header is `node`.
    #[inline]
    pub fn headed_by(&self, node: N) -> Option<Loop> {
        self.innermost(node).filter(|&found| self.header(found) == node)
    }

    /// How many loops contain `node`.
    #[inline]
    pub fn depth(&self, node: N) -> usize {
        self.innermost(node).map_or(0, |found| self.loops[found.index()].depth as usize)
    }

    /// The target of the loop's retreating edges. It dominates the loop unless that is irreducible.
    #[inline]
    pub fn header(&self, of: Loop) -> N {
        self.nodes(of)[0]
    }

    /// The loop directly around this one.
    #[inline]
    pub fn parent(&self, of: Loop) -> Option<Loop> {
        self.loops[of.index()].parent
    }

    /// Whether the loop has no other nested in it.
    pub fn is_innermost(&self, of: Loop) -> bool {
        self.loops[of.index()].innermost
    }

    /// Whether an edge from outside enters the loop elsewhere than at its header.
    #[inline]
    pub fn is_irreducible(&self, of: Loop) -> bool {
        self.loops[of.index()].irreducible
    }

    /// Whether `node` is in the loop, or in one nested in it.
    #[inline]
    pub fn contains(&self, of: Loop, node: N) -> bool {
        let data = &self.loops[of.index()];
        self.membership
            .get(node.index())
            .is_some_and(|entry| (data.start..data.end).contains(&entry.1))
    }

    /// The nodes of the loop and of those nested in it, the header first: a part of
    /// [`nested_order`](Self::nested_order).
    #[inline]
    pub fn nodes(&self, of: Loop) -> &[N] {
        let data = &self.loops[of.index()];
        &self.nodes[data.start as usize..data.end as usize]
    }

    /// The reachable nodes, with each loop in one piece and only retreating edges going backward.
    #[inline]
    pub fn nested_order(&self) -> &[N] {
        &self.nodes
    }
}
