//! The loop forest, irreducible loops included.
//!
//! A header is any target of a retreating edge. Its loop is the nodes below it in the depth-first
//! tree that reach it without leaving that subtree (Havlak's forest). Loops are found innermost
//! first and collapsed with a union-find. An edge only takes part once the search has come up to the
//! common ancestor of its ends (Ramalingam's repair), so that no edge is looked at twice.

use super::search_tree::{Number, SearchTree};
use crate::dataflow::{Graph, Node, Order};
use crate::ir::{Entity, SideTable, Store, entity};

entity! {
    /// A loop of a [`Loops`] forest.
    pub struct Loop "loop"
}

impl Loop {
    /// A dense index, below [`Loops::len`]. A loop's is greater than its parent's.
    #[inline]
    pub fn index(self) -> usize {
        Entity::index(self)
    }
}

/// The loops of a graph and how they nest. Every query takes constant time.
#[derive(Clone, Debug)]
pub struct Loops<N: Node> {
    loops: Store<Loop, LoopData>,
    /// For a node in a loop: the innermost one, and the node's place in `nodes`.
    membership: SideTable<N, Option<(Loop, u32)>>,
    nodes: Vec<N>,
    vertices: Store<Number, Vertex>,
    links: Store<Link, LinkData>,
    stack: Vec<Number>,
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
    /// The union-find link towards the header of the outermost loop found so far around it.
    representative: Number,
    /// The header of the innermost loop around it, other than a loop that it heads itself.
    header: Option<Number>,
    /// The retreating edges to it.
    retreating: Option<Link>,
    /// The edges whose ends have it as their nearest common ancestor.
    waiting: Option<Link>,
    /// The other edges into the vertices that it represents.
    entering: Option<Link>,
    /// The highest common ancestor of the ends of any edge to this vertex, and of any edge to the
    /// rest of its loop. If the second is above the vertex, the loop has a side entry.
    entered_from: Number,
    body_entered_from: Number,
    size: u32,
}

entity! {
    /// An edge in one of a vertex's linked lists.
    struct Link "link"
}

#[derive(Clone, Copy, Debug)]
struct LinkData {
    source: Number,
    target: Number,
    next: Option<Link>,
}

impl<N: Node> Default for Loops<N> {
    fn default() -> Self {
        Self {
            loops: Store::default(),
            membership: SideTable::new(),
            nodes: Vec::new(),
            vertices: Store::default(),
            links: Store::default(),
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
        self.loops.clear();
        self.membership.clear();
        self.nodes.clear();
        self.nodes.extend_from_slice(order.reverse_postorder());
        if self.classify_edges(graph, order) {
            for number in self.vertices.keys().rev() {
                self.admit_waiting_edges(number);
                self.collapse_loop(number, SearchTree(order));
            }
            self.build_forest(graph.node_count(), order);
        }
    }

    /// Frees the memory that only computing needs.
    pub(crate) fn shed_scratch(&mut self) {
        (self.vertices, self.links, self.stack) = Default::default();
    }

    /// Lists each edge that is not in the search tree under a vertex, and says whether any retreats.
    fn classify_edges(&mut self, graph: &impl Graph<Node = N>, order: &Order<N>) -> bool {
        let tree = SearchTree(order);
        self.links.clear();
        self.vertices.clear();
        for number in tree.numbers() {
            self.vertices.add(Vertex {
                representative: number,
                header: None,
                retreating: None,
                waiting: None,
                entering: None,
                entered_from: number,
                body_entered_from: number,
                size: 1,
            });
        }
        let mut has_cycle = false;
        let ancestors = &mut self.stack;
        for source in tree.numbers() {
            let (node, parent) = (tree.node(source), tree.parent(source));
            while ancestors.pop_if(|ancestor| *ancestor != parent).is_some() {}
            ancestors.push(source);
            for successor in graph.successors(node) {
                let target = tree.number(successor);
                if target != source && tree.parent(target) == source {
                    continue;
                }
                let list = if order.is_retreating(node, successor) {
                    has_cycle = true;
                    &mut self.vertices[target].retreating
                } else {
                    let common = ancestors[ancestors.partition_point(|&above| above <= target) - 1];
                    let entered_from = &mut self.vertices[target].entered_from;
                    *entered_from = common.min(*entered_from);
                    &mut self.vertices[common].waiting
                };
                *list = Some(self.links.add(LinkData { source, target, next: *list }));
            }
        }
        ancestors.clear();
        has_cycle
    }

    fn admit_waiting_edges(&mut self, number: Number) {
        let mut next = self.vertices[number].waiting;
        while let Some(link) = next {
            next = self.links[link].next;
            let target = self.find(self.links[link].target);
            self.links[link].next = self.vertices[target].entering.replace(link);
        }
    }

    /// Walks back from the retreating edges to `header`, merging what it meets into the header.
    fn collapse_loop(&mut self, header: Number, tree: SearchTree<'_, N>) {
        self.push_sources(self.vertices[header].retreating);
        while let Some(source) = self.stack.pop() {
            let member = self.find(source);
            if member == header {
                continue;
            }
            let vertex = &mut self.vertices[member];
            (vertex.representative, vertex.header) = (header, Some(header));
            let Vertex { entering, entered_from, body_entered_from, size, .. } = *vertex;
            let whole = &mut self.vertices[header];
            whole.size += size;
            whole.body_entered_from =
                whole.body_entered_from.min(entered_from).min(body_entered_from);
            self.stack.push(tree.parent(member));
            self.push_sources(entering);
        }
    }

    fn push_sources(&mut self, mut next: Option<Link>) {
        while let Some(link) = next {
            self.stack.push(self.links[link].source);
            next = self.links[link].next;
        }
    }

    fn find(&mut self, mut number: Number) -> Number {
        loop {
            let above = self.vertices[number].representative;
            if above == number {
                return number;
            }
            let further = self.vertices[above].representative;
            self.vertices[number].representative = further;
            number = further;
        }
    }

    fn build_forest(&mut self, node_count: usize, order: &Order<N>) {
        let tree = SearchTree(order);
        self.membership.reset(node_count);
        let mut top_level_end = 0;
        for &node in order.reverse_postorder() {
            let number = tree.number(node);
            let vertex = self.vertices[number];
            let parent = vertex.header.and_then(|header| self.innermost(tree.node(header)));
            let end = parent.map_or(&mut top_level_end, |parent| &mut self.loops[parent].end);
            let start = std::mem::replace(end, *end + vertex.size);
            let mut innermost = parent;
            if vertex.retreating.is_some() {
                innermost = Some(self.loops.add(LoopData {
                    parent,
                    depth: parent.map_or(1, |parent| self.loops[parent].depth + 1),
                    start,
                    end: start + 1,
                    irreducible: vertex.body_entered_from < number,
                    innermost: true,
                }));
                if let Some(parent) = parent {
                    self.loops[parent].innermost = false;
                }
            }
            self.membership[node] = innermost.map(|innermost| (innermost, start));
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
        self.loops.keys()
    }

    /// The innermost loop that contains `node`.
    #[inline]
    pub fn innermost(&self, node: N) -> Option<Loop> {
        self.membership[node].map(|entry| entry.0)
    }

    /// The loop whose header is `node`.
    #[inline]
    pub fn headed_by(&self, node: N) -> Option<Loop> {
        self.innermost(node).filter(|&found| self.header(found) == node)
    }

    /// How many loops contain `node`.
    #[inline]
    pub fn depth(&self, node: N) -> usize {
        self.innermost(node).map_or(0, |found| self.loops[found].depth as usize)
    }

    /// The target of the loop's retreating edges. It dominates the loop unless that is irreducible.
    #[inline]
    pub fn header(&self, of: Loop) -> N {
        self.nodes(of)[0]
    }

    /// The loop directly around this one.
    #[inline]
    pub fn parent(&self, of: Loop) -> Option<Loop> {
        self.loops[of].parent
    }

    /// Whether the loop has no other nested in it.
    pub fn is_innermost(&self, of: Loop) -> bool {
        self.loops[of].innermost
    }

    /// Whether an edge from outside enters the loop elsewhere than at its header.
    #[inline]
    pub fn is_irreducible(&self, of: Loop) -> bool {
        self.loops[of].irreducible
    }

    /// Whether `node` is in the loop, or in one nested in it.
    #[inline]
    pub fn contains(&self, of: Loop, node: N) -> bool {
        let data = &self.loops[of];
        self.membership[node].is_some_and(|entry| (data.start..data.end).contains(&entry.1))
    }

    /// The nodes of the loop and of those nested in it, the header first: a part of
    /// [`nested_order`](Self::nested_order).
    #[inline]
    pub fn nodes(&self, of: Loop) -> &[N] {
        let data = &self.loops[of];
        &self.nodes[data.start as usize..data.end as usize]
    }

    /// The reachable nodes, with each loop in one piece and only retreating edges going backward.
    #[inline]
    pub fn nested_order(&self) -> &[N] {
        &self.nodes
    }
}
